from xml.etree.ElementTree import canonicalize

import pytest

from sidespin.sheets.mediaeval import parse, write_actions, write_clips
from sidespin_models.errors import InputError


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("classification-2021-layout.xml", write_actions),
        ("classification-2022-layout.xml", write_clips),
        ("detection.xml", write_actions),
    ],
)
def test_real_files_are_written_again_with_the_same_content(realdata, tmp_path, name, write):
    original = realdata / "mediaeval" / name
    write(parse(name, original.read_bytes()), tmp_path / name)
    written, read = (canonicalize(from_file=path, strip_text=True) for path in (tmp_path / name, original))
    assert written == read


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("<video><action", "well-formed"),
        ('<!DOCTYPE video [<!ENTITY a "b">]><video>&a;</video>', "plain"),
        ('<video><action begin="1"/></video>', "without 'end'"),
        ('<video><action begin="1" end="2.5"/></video>', "whole frame numbers"),
    ],
)
def test_bad_xml_is_refused_with_its_cause(content, message):
    with pytest.raises(InputError, match=message):
        parse("a.xml", content.encode())
