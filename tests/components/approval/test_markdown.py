import html
import re

from hypothesis import example, given
from hypothesis import strategies as st

from sidespin.approval.markdown import LONGEST_DESCRIPTION, bullets, description, escaped


@given(st.text(st.sampled_from("\\`*_[]()<>&!|~#@:;/.wé 1\n\0"), max_size=40))
@example("www.example.com http://example.com :smile: @ana <img src=x> [a](b) &#42;")
def test_users_text_reads_the_same_and_holds_no_markup(text):
    markdown = escaped(text)
    assert html.unescape(markdown) == " ".join(text.replace("\0", " ").split())
    assert not re.search(r"[\\`*_\[\]<>&|~#@\n]|://|www\.|:\w+:", re.sub(r"&#\d+;", "", markdown))


@given(st.text(st.sampled_from("a*"), min_size=1), st.integers(1, 300), st.integers(10, 100))
def test_escaping_does_not_outgrow_the_limit_nor_cut_an_entity(text, times, limit):
    markdown = escaped(text * times, limit)
    assert len(markdown) <= limit
    assert (text * times).startswith(html.unescape(markdown).removesuffix("…"))


def test_a_description_fits_postgresql_and_loses_whole_lines_from_its_end():
    text = description("Live", ["First.", None, bullets(["[a link](#/models)"] * 1000)])
    assert LONGEST_DESCRIPTION - 50 < len(text) <= LONGEST_DESCRIPTION
    assert text.startswith("Live\n---\n\nFirst.\n\n- [a link]")
    assert text.endswith("- [a link](#/models)\n\n(There is no room for the rest here.)")
