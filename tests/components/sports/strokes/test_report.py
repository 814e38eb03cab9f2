from dataclasses import replace

import pytest

from sidespin.interface.samples import Predicted
from sidespin.sheets.mediaeval import ActionEntry, ClipEntry, parse
from sidespin.sports.strokes import STROKES, report
from sidespin_models.errors import InputError
from tests.components.sports.answers import stroke_answer


def named(video, **cut):
    answer = STROKES.prediction(**stroke_answer({"Forehand": 0.75, "Backhand": 0.25}))
    return Predicted(video, STROKES.cut(**cut), STROKES.details(), answer)


def entries(path):
    return parse(path.name, path.read_bytes())


def test_the_stroke_list_has_the_columns_in_use():
    marked = replace(named("a.mp4", side="left"), marks=STROKES.targets(label="Backhand"))
    strokes = [marked, replace(named("b.mp4"), answer=None, error="Blank.")]
    table = report.table(strokes, brief=True)
    assert table.header == ["video", "side", "label", "probability", "judged_side", "true_label", "correct"]
    assert table.rows == [["a.mp4", "left", "Forehand", 0.75, None, "Backhand", "no"], ["b.mp4", *[None] * 6]]
    assert report.table(strokes).header == [*table.header, "version", "seen_in_training", "warnings", "error"]


def test_the_xml_layout_fits_the_input(tmp_path):
    path = tmp_path / "run.xml"
    report.export([named('test/<a> & "b".mp4')], path)
    assert entries(path) == [ClipEntry('<a> & "b".mp4', "Forehand")]
    ranges = [named("videos/1.mp4", begin=0, end=9), named("videos/2.mp4", begin=4, end=8)]
    report.export(ranges[:1], path)
    assert entries(path) == [ActionEntry(0, 9, "Forehand")]
    with pytest.raises(InputError, match="need a folder"):
        report.check_export(ranges, path)
    report.export(ranges, tmp_path / "all.xml")
    assert entries(tmp_path / "all.xml" / "2.xml") == [ActionEntry(4, 8, "Forehand")]


@pytest.mark.parametrize(
    ("strokes", "name", "message"),
    [
        ([named("a.mp4"), named("b.mp4", begin=0, end=9)], "run.xml", "not both"),
        ([named("x/a.mp4"), named("y/a.mp4")], "run.xml", "two share"),
    ],
)
def test_what_the_xml_cannot_hold_is_refused(tmp_path, strokes, name, message):
    with pytest.raises(InputError, match=message):
        report.check_export(strokes, tmp_path / name)
