import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from sidespin.evaluation.label_review import review
from sidespin.evaluation.results import ChampionResults, LabelResults
from sidespin.evaluation.track_record import track_record
from sidespin.report.comparison import Comparison
from sidespin.report.page import render
from sidespin.sports.skating import SKATING
from sidespin.sports.strokes import STROKES
from tests.components.evaluation.histories import history, shifted
from tests.components.report.reports import Page, inputs
from tests.components.sports.answers import routines, strokes

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
AWKWARD = r"<script>$\x$ 選手 {{ 1 }}"


def test_a_pass_leads_with_the_verdict_and_stays_offline_with_names_as_text():
    names = [AWKWARD, "B", "C"]
    test, champion = (routines(names, error=error, name=AWKWARD) for error in (2, 4))
    case = replace(inputs(SKATING, routines("XY"), test, champion), overrides=["seed=<i>4"])
    page = Page(render(case))
    order = [
        "may replace version 2",
        "It is 50% better than the champion",
        case.checks[0].sentence,
        "seed=<i>4",
        "sidespin approve skating 3",
        "Loss by",
    ]
    assert sorted(order, key=page.text.index) == order
    assert "--override" not in page.text
    assert "add the tag approved_by" in page.text
    assert "It can be undone: sidespin rollback skating brings version 2 back" in page.text
    assert "up to 2 other versions" in page.text
    assert AWKWARD in page.text
    assert AWKWARD in page.plot_text()
    assert not page.tags & {"script", "link", "iframe", "object"}
    assert all(link.startswith(("#", "data:image/svg+xml")) for link in page.links)


def test_a_failing_stroke_model_needs_an_override():
    case = inputs(STROKES, strokes("XY"), strokes("ABC", skill=0), strokes("ABC", skill=6))
    page = Page(render(case))
    assert "should not replace version 2" in page.text
    assert "approve strokes 3 --override" in page.text
    for words in ("Type and hand", "Super image (run 01)", "How often it is right"):
        assert words in page.plot_text()


@pytest.mark.parametrize(("sport", "make"), [(SKATING, routines), (STROKES, strokes)])
def test_one_sample_and_no_champion(sport, make):
    page = Page(render(replace(inputs(sport, make("X"), make("A", each=1)), curves={}, drift={})))
    assert "There is no champion yet" in page.text
    assert "No ranges of uncertainty" in page.text
    assert "sidespin rollback" not in page.text


def test_no_test_samples():
    case = inputs(SKATING, routines("X"), routines(""))
    page = Page(render(replace(case, is_champion=True, curves={}, drift={}, held_back={"Y": "Half is bad."})))
    assert "Nothing to approve" in page.text
    assert "Y is held back. Half is bad." in page.text
    assert "Comparison" not in page.text


def test_answers_that_are_not_numbers_and_a_champion_that_cannot_be_compared():
    test = routines("AB", each=2)
    for answer in test.answers:
        answer["scores"]["tes"] = math.nan
    case = inputs(SKATING, routines("X"), test)
    results = case.results.model_copy(
        update={"champion": ChampionResults(version=2, problem="other features.")}
    )
    source = render(replace(case, results=results, drift={"test": {"A": math.nan}}, curves={}))
    assert "version 2, cannot be compared" in Page(source).text
    assert "nan%" not in source


def test_the_loss_interval_is_the_t_interval_over_competitions():
    sport, test = SKATING, routines("ABCDE")
    loss = Comparison(inputs(sport, routines("X"), test).results, sport).by_metric()[0]
    means = sport.metrics.losses(sport.scored(*test)).reshape(5, -1).mean(axis=1)
    expected = stats.t.interval(0.95, 4, np.mean(means), stats.sem(means))
    assert loss.estimates["challenger"].interval == pytest.approx(expected)


def test_models_are_compared_on_the_same_samples():
    sport, test = SKATING, routines("ABC")
    comparison = Comparison(inputs(sport, routines("X"), test, test, seen=10).results, sport)
    assert {len(scored) for scored in comparison.models.values()} == {14}
    seen, partly_seen, _ = comparison.by_competition()
    assert (seen.size, "recipe" in seen.losses) == (8, False)
    assert (partly_seen.size, partly_seen.losses["recipe"]) == (6, partly_seen.losses["challenger"])


@pytest.mark.parametrize(
    ("sport", "good", "bad"),
    [
        (SKATING, routines("ABCDE", error=0.5), routines("ABCDE", error=6)),
        (STROKES, strokes("ABCDE", skill=12), strokes("ABCDE", skill=0)),
    ],
)
def test_each_metric_has_the_direction_and_range_that_it_declares(sport, good, bad):
    rows = Comparison(inputs(sport, bad, good, bad).results, sport).by_metric()
    assert [row.name for row in rows] == ["loss", *sport.metrics.HEADLINE]
    for row in rows:
        better, worse = row.estimates["challenger"], row.estimates["recipe"]
        assert row.metric.better == ("lower" if better.value < worse.value else "higher")
        assert all(row.metric.low <= end <= row.metric.high for end in (*better.interval, *worse.interval))


def test_the_champion_is_the_live_weights_where_they_can_be_measured():
    test, recipe, served = (routines("ABC", error=error) for error in (2, 4, 1))
    live = ChampionResults(version=2, indices=list(range(16, 24)), answers=served.answers[16:])
    case = inputs(SKATING, routines("XY"), test, recipe, live=live)
    loss = SKATING.metrics.losses(SKATING.scored(*served)[16:]).mean()
    learnt, _, new = Comparison(case.results, SKATING).by_competition()
    assert ("champion" in learnt.losses, new.losses["champion"]) == (False, pytest.approx(loss))
    text = Page(render(replace(case, curves={}, drift={}))).text
    assert f"the champion's loss is {loss:.3g}" in text
    assert text.index("The verdict compares the two measured fits") < text.index("Against the live champion")
    assert "Skater's form" in text
    assert "has a figure only where it has not learnt" in text


def test_a_model_without_skill_is_headed_so():
    test, train = routines("ABC"), routines("XYZ")
    flat = [answer.model_dump() for answer in SKATING.baseline(train.samples, test.samples)]
    for answer, wobble in zip(flat, np.random.default_rng(1).normal(0, 0.1, len(flat)), strict=True):
        answer["scores"]["tes"] += wobble
    text = Page(
        render(replace(inputs(SKATING, train, test._replace(answers=flat)), curves={}, drift={}))
    ).text
    assert "No skill shown: version 3 should not go live" in text
    assert "Not yet sure" not in text


def test_a_questioned_competition_heads_the_report_and_is_charted():
    *earlier, last = history(SKATING, routines(["A", "B", AWKWARD], error=1))
    wrong = replace(last, scored=shifted(last.scored, 1))
    labels = LabelResults(questions=[review(SKATING, wrong.scored, [one.scored for one in earlier])])
    case = inputs(SKATING, routines("XY"), routines("ABC", error=1), labels=labels)
    page = Page(render(replace(case, track_record=track_record(SKATING, [*earlier, wrong], ()), drift={})))
    assert f"Check the labels of {AWKWARD}: version 3 should not go live yet" in page.text
    assert "Track record" in page.text
    assert "alert" in page.plot_text()
    assert "script" not in page.tags
