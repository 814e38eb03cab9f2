import re
from dataclasses import replace

import pytest

from sidespin.evaluation.label_review import review
from sidespin.interface.samples import grouped
from sidespin.sports.rallies import RALLIES, metrics
from tests.components.sports.answers import rallies, rally_answer, sample


def scored(labelled, found, sides=None, seconds=20.0):
    strokes = [{"time": time, "side": "left"} for time in labelled]
    answer = rally_answer(found, sides or ["left"] * len(found), seconds)
    return RALLIES.scored([sample(strokes=strokes, seconds=seconds)], [answer])


def skill(answered):
    baseline = RALLIES.baseline(answered.samples, answered.samples)
    return metrics.skill(RALLIES.scored(*answered), RALLIES.scored(answered.samples, baseline), {})


def test_strokes_are_matched_one_to_one_and_a_wrong_side_is_half_found():
    video = scored([1, 2, 3, 4], [0.9, 1.05, 2.12, 3.2], ["left", "left", "right", "left"])
    assert metrics.compute(video) == pytest.approx(
        {"f1": 0.5, "precision": 0.5, "recall": 0.5, "side_accuracy": 0.5, "time_error": 0.11}
        | {"false_per_minute": 6, "loss": 5 / 8}
    )
    assert metrics.describe(video[0]) == ("4 in all", "2 found, 2 false, 1 on the wrong side")


def test_footage_without_play_is_judged_by_its_false_strokes():
    videos = scored([], []) + scored([], [5], seconds=600) + scored([], [5, 9])
    assert metrics.losses(videos).tolist() == [0, 0.1, 1]
    assert metrics.skill(videos, videos, {}).verdict == "inconclusive"


def test_the_metronome_takes_its_pace_and_its_distance_from_the_ends_from_training():
    train = sample(strokes=[{"time": 1.25 + 0.8 * beat} for beat in range(40)], seconds=34.5)
    answers = RALLIES.baseline([train], [sample(strokes=[], seconds=seconds) for seconds in (4.5, 1.0)])
    assert [[stroke.time for stroke in answer.strokes] for answer in answers] == [[1.25, 2.05, 2.85], []]


@pytest.mark.parametrize(
    ("answered", "verdict"),
    [
        (rallies("ABC"), "pass"),
        (rallies("A", each=1, points=20), "pass"),
        (rallies("A", each=1, points=3), "inconclusive"),
        (rallies("ABC", slips=1), "fail"),
    ],
)
def test_skill_is_a_lead_over_the_metronome_that_chance_does_not_explain(answered, verdict):
    assert skill(answered).verdict == verdict


def test_blind_answers_never_show_skill():
    assert {skill(rallies("AB", slips=1, seed=seed)).verdict for seed in range(15)} <= {
        "fail",
        "inconclusive",
    }


def question(change, seed=0, **sizes):
    *record, latest = grouped(
        RALLIES.scored(*rallies("ABCD", seed=seed, **sizes)), lambda one: one.competition
    ).values()
    relabelled = []
    for video in latest:
        strokes = tuple(stroke.model_copy(update=change(stroke)) for stroke in video.targets.strokes)
        relabelled.append(replace(video, targets=video.targets.model_copy(update={"strokes": strokes})))
    return review(RALLIES, relabelled, record)


@pytest.mark.parametrize("sizes", [{}, {"each": 1, "points": 12}], ids=["clips", "one match"])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda stroke: {"time": stroke.time + 2}, r"the times are about (1\.9|2\.0)\d s too late"),
        (lambda stroke: {"time": stroke.time - 0.3}, r"the times are about 0\.[23]\d s too early"),
        (lambda stroke: {"time": round(stroke.time * 25)}, "frame numbers, at 25 frames a second"),
        (lambda stroke: {"time": stroke.time * 30 / 25}, "1.20 times what they should be"),
        (lambda stroke: {"side": metrics.OPPOSITE[stroke.side]}, "sides are swapped"),
    ],
)
def test_a_wrong_sheet_is_questioned_with_its_cause(change, cause, sizes):
    assert re.search(cause, question(change, **sizes).cause)


def test_true_sheets_are_not_questioned():
    assert not any(question(lambda _: {}, seed, slips=0.3) for seed in range(10))
