import math
from dataclasses import replace

import pytest
from sklearn.metrics import accuracy_score, f1_score

from sidespin.sports.strokes import STROKES, metrics
from tests.components.sports.answers import sample, stroke_answer, strokes


def answered(*pairs, competition="event"):
    samples = [sample(competition, label=truth) for truth, _ in pairs]
    return STROKES.scored(samples, [stroke_answer({guess: 1.0}) for _, guess in pairs])


def skill(scored, majority):
    answers = metrics.baseline([STROKES.parse(sample(label=majority))], scored)
    baseline = [replace(one, answer=answer) for one, answer in zip(scored, answers, strict=True)]
    return metrics.skill(scored, baseline, {}).verdict


def test_accuracy_and_macro_f1_equal_scikit_learns():
    scored = STROKES.scored(*strokes("AB"))
    y_true = [one.targets.label for one in scored]
    y_pred = [one.answer.label for one in scored]
    values = metrics.compute(scored)
    assert values["accuracy"] == accuracy_score(y_true, y_pred)
    assert values["macro_f1"] == pytest.approx(f1_score(y_true, y_pred, average="macro"))
    assert {"keypoints_accuracy", "ensemble_03_type_hand_accuracy", "multi_task_macro_f1"} < values.keys()


def test_accuracy_by_level():
    values = metrics.compute(
        answered(
            ("Serve Forehand Loop", "Serve Forehand Topspin"),
            ("Serve Forehand Loop", "Serve Backhand Loop"),
            ("Serve Forehand Loop", "Negative"),
            ("Negative", "Negative"),
        )
    )
    levels = [values[f"{level}accuracy"] for level in ("", "hand_", "type_", "type_hand_")]
    assert levels == [0.25, 0.5, 0.75, 0.5]
    assert "type_accuracy" not in metrics.compute(
        answered(("Forehand", "Forehand"), ("Negative", "Forehand"))
    )


def test_brier_score_and_calibration_on_a_worked_example():
    samples = [sample(label=label) for label in ("Forehand", "Backhand", "Negative", "Forehand")]
    scored = STROKES.scored(samples, [stroke_answer({"Forehand": 0.8, "Backhand": 0.2})] * 4)
    assert metrics.losses(scored) == pytest.approx([0.08, 1.28, 1.68, 0.08])
    assert metrics.compute(scored)["calibration_error"] == pytest.approx(0.3)
    assert "Negative" in metrics.incomparable(scored)
    assert metrics.incomparable(scored[:2]) is None


def test_the_baseline_answers_with_the_training_shares():
    [answer] = STROKES.baseline([sample(label=label) for label in "BAB"], [sample(label="A")])
    assert (answer.label, answer.probabilities) == ("B", {"B": 2 / 3, "A": 1 / 3})


def test_skill_needs_a_lead_and_enough_clips():
    right = [("Forehand", "Forehand"), ("Backhand", "Backhand")]
    assert skill(answered(*right * 6), "Forehand") == "pass"
    assert skill(answered(*right * 2), "Forehand") == "inconclusive"
    assert skill(answered(("Forehand", "Forehand"), ("Backhand", "Forehand")), "Forehand") == "fail"
    broken = answered(*right * 6)
    broken[0].answer.probabilities["Backhand"] = math.nan
    assert skill(broken, "Forehand") == "fail"


def test_blind_guesses_rarely_pass_even_where_the_majority_class_is_absent():
    verdicts = [
        skill(STROKES.scored(*strokes("AB", skill=0, labels="xyz", seed=seed)), "w") for seed in range(60)
    ]
    assert verdicts.count("pass") <= 6


def test_knowing_each_halls_usual_stroke_is_no_skill():
    first, second = (
        answered(*[(label, label)] * 20, competition=label) for label in ("Forehand", "Backhand")
    )
    assert skill(first + second, "Forehand") == "inconclusive"
