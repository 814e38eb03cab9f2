"""The report as a browser lays it out, on a phone and on a desktop, in light and in dark."""

import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from sidespin.evaluation.label_review import review
from sidespin.evaluation.results import ChampionResults, LabelResults
from sidespin.evaluation.track_record import track_record
from sidespin.registry.ledger import LedgerEntry
from sidespin.registry.standing import VersionStanding
from sidespin.report.banner import Banner
from sidespin.report.page import render
from sidespin.sports.skating import SKATING
from sidespin.sports.strokes import STROKES
from tests.components.evaluation.histories import history, shifted
from tests.components.report.reports import inputs
from tests.components.sports.answers import routines, strokes

NAMES = [
    "ISU_World_Figure_Skating_Championships_2024_Montreal_Senior_Women",
    "四大陸選手権",
    "Nebelhorn Trophy",
]

# Each plot's SVG is laid out in the page for a moment, to find its smallest text and what is cut off.
MEASURE = """() => {
  document.querySelectorAll("details").forEach(one => one.open = true);
  const shown = selector => [...document.querySelectorAll(selector)].filter(one => one.checkVisibility());
  const outside = (inner, outer) => inner.left < outer.left - 1 || inner.right > outer.right + 1;
  const plots = shown("img").map(image => {
    const holder = document.body.appendChild(document.createElement("div"));
    holder.innerHTML = new TextDecoder().decode(Uint8Array.fromBase64(image.src.split(",")[1]));
    const svg = holder.querySelector("svg"), texts = [...svg.querySelectorAll("text")];
    const least = Math.min(...texts.map(text => parseFloat(getComputedStyle(text).fontSize)));
    const cut = texts.filter(text => outside(text.getBoundingClientRect(), svg.getBoundingClientRect()));
    const size = least * image.width / svg.viewBox.baseVal.width;
    holder.remove();
    return {size, cut: cut.map(text => text.textContent)};
  });
  const screen = {left: 0, right: innerWidth};
  const channels = colour => colour.match(/[\\d.]+/g).map(Number);
  const behind = one => {
    const colour = channels(getComputedStyle(one).backgroundColor);
    return colour[3] === 0 ? behind(one.parentElement) : colour;
  };
  const written = shown("body *").filter(one => [...one.childNodes].some(node => node.data?.trim()));
  return {
    plots,
    scrolls: shown("html, body *").filter(one => one.scrollWidth > one.clientWidth + 1 && one.clientWidth
      && (one === document.documentElement || getComputedStyle(one).overflowX !== "visible"))
      .map(one => one.textContent.slice(0, 80)),
    offScreen: shown("body *").filter(one => outside(one.getBoundingClientRect(), screen)).length,
    losses: shown(".measures tr:first-child .model, .losses .model").length,
    allLosses: document.querySelectorAll(".measures tr:first-child .model, .losses .model").length,
    smallest: Math.min(...written.map(one => parseFloat(getComputedStyle(one).fontSize))),
    colours: written.map(one => [channels(getComputedStyle(one).color), behind(one)]),
  };
}"""


def questioned_skating():
    *earlier, last = history(SKATING, routines(NAMES, error=1))
    wrong = replace(last, scored=shifted(last.scored, 1))
    labels = LabelResults(questions=[review(SKATING, wrong.scored, [one.scored for one in earlier])])
    test, champion = (routines(NAMES, error=error) for error in (2, 4))
    live = ChampionResults(version=2, indices=list(range(16, 24)), answers=champion.answers[16:])
    case = inputs(SKATING, routines("XY"), test, champion, labels=labels, live=live)
    return replace(
        case, track_record=track_record(SKATING, [*earlier, wrong], ()), held_back={NAMES[0]: "Bad."}
    )


def passing_strokes():
    names = [*NAMES, "D", "E"]
    return inputs(STROKES, strokes("XY"), strokes(names, skill=5), strokes(names, skill=3))


@pytest.fixture(scope="module", params=[questioned_skating, passing_strokes])
def page(request, browser):
    case = request.param()
    entry = LedgerEntry(action="approved", version=3, reason=NAMES[0])
    standing = VersionStanding(3, "champion", "Live", "Version 3 is live", "Approved.", entry, "live", [])
    banner = Banner(case.sport.name, standing, outdated=False, fallback=2, approved_page="a-approved.html")
    source = render(case).encode()
    page = browser.new_page(bypass_csp=True)
    page.set_content((banner.put_on(source) if case.verdict == "pass" else source).decode())
    yield page
    page.close()


def luminance(colours):
    """As WCAG defines it, for `[..., 3]` values from 0 to 255."""
    shares = np.asarray(colours) / 255
    linear = np.where(shares <= 0.04045, shares / 12.92, ((shares + 0.055) / 1.055) ** 2.4)
    return linear @ [0.2126, 0.7152, 0.0722]


def contrast(first, second):
    return (np.maximum(first, second) + 0.05) / (np.minimum(first, second) + 0.05)


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("width", [390, 1280])
def test_everything_can_be_read_without_scrolling_sideways(page, width, scheme):
    page.set_viewport_size({"width": width, "height": 844})
    page.emulate_media(color_scheme=scheme)
    found = page.evaluate(MEASURE)
    assert (found["scrolls"], found["offScreen"]) == ([], 0)
    assert found["losses"] == found["allLosses"] > 10
    assert len(found["plots"]) >= 8
    assert min(plot["size"] for plot in found["plots"]) >= 11
    assert [text for plot in found["plots"] for text in plot["cut"]] == []
    assert found["smallest"] >= 12

    ink, paper = luminance(found["colours"]).T
    assert contrast(ink, paper).min() >= 4.5
    assert (np.median(paper) < 0.1) == (scheme == "dark")
    picture = Image.open(io.BytesIO(page.locator("img").last.screenshot())).convert("RGB")
    pixels = luminance(picture)
    assert np.median(pixels) == pytest.approx(np.median(paper), abs=0.01)
    assert contrast(pixels, np.median(pixels)).max() >= 7
