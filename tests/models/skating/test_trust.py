"""A fit's intervals, and its concerns about input."""

import datetime
from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.junk import FEATURES
from sidespin_models.input_checks import check_features
from sidespin_models.interface import TrainingData
from sidespin_models.novelty import NoveltyDetector
from sidespin_models.skating import family
from sidespin_models.skating.intervals import half_widths, intervals
from sidespin_models.skating.sample import RoutineDetails, RoutineScores
from tests.models.skating.sample_routines import CPU, DETAILS, examples_of, fit_on, predicted, recipe_of

WIDTH = 24
LOOKS = np.random.default_rng(0).normal(size=(7, WIDTH))


def routine(random):
    """Smooth movement in a few directions, a level that tells the scores, and a little noise."""
    movement = np.cumsum(random.normal(size=(48, 4)), axis=0)
    skill = random.uniform(-1, 1, 2)
    causes = np.column_stack([(movement - movement.mean(0)) / movement.std(0), np.tile([*skill, 4], (48, 1))])
    steps = causes @ LOOKS + random.normal(0, 0.3, (48, WIDTH))
    tes, pcs = 30 + 8 * skill + random.normal(0, 2, 2)
    return {"video": steps.astype(np.float32)}, {"tes": tes, "pcs": pcs}


def competitions(folder, count, each):
    random, examples = np.random.default_rng(1), []
    for number in range(count):
        date = datetime.date(2024, 1, 1) + datetime.timedelta(weeks=number)
        own = examples_of(folder / str(number), [routine(random) for _ in range(each)], date)
        examples += [replace(example, competition=f"cup-{number}") for example in own]
    return examples


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    return competitions(tmp_path_factory.mktemp("features"), 10, 12)


@pytest.fixture(scope="module")
def fit(examples, tmp_path_factory):
    data = TrainingData(examples[:96], examples[96:])
    return fit_on(tmp_path_factory.mktemp("fit"), data, recipe_of(epochs=1, share=0.85))


@pytest.fixture(scope="module")
def unseen():
    random = np.random.default_rng(2)
    return [routine(random) for _ in range(150)]


def coverage(fit, routines):
    answers = fit.predict((features, DETAILS) for features, _ in routines)
    truth = np.array([(scores["tes"], scores["pcs"], sum(scores.values())) for _, scores in routines])
    bounds = np.array([(each.intervals.tes, each.intervals.pcs, each.intervals.total) for each in answers])
    return ((bounds[..., 0] <= truth) & (truth <= bounds[..., 1])).mean(0)


def test_the_intervals_hold_about_four_new_routines_in_five(fit, unseen):
    assert coverage(fit, unseen) == pytest.approx([0.8] * 3, abs=0.12)


def test_the_mixer_alone_has_intervals_from_what_the_measured_fit_did_not_learn(examples, unseen, tmp_path):
    recipe = recipe_of(epochs=1, share=0)
    assert fit_on(tmp_path, TrainingData(examples[:60], []), recipe).config.half_widths == []
    data = TrainingData(examples, [], measured=tmp_path / "fit")
    family.assemble({"mixer-1": tmp_path / "mixer-1"}, recipe, data, CPU, tmp_path / "refit")
    assert coverage(family.load(tmp_path / "refit", recipe, CPU), unseen) == pytest.approx(
        [0.8] * 3, abs=0.12
    )


@pytest.mark.parametrize(("free_skates", "half_width"), [(30, 9), (2, 6)])
def test_each_segment_has_its_own_width_or_borrows_one_in_proportion(examples, free_skates, half_width):
    def skated(segment, score):
        scores, details = RoutineScores(tes=score, pcs=score), RoutineDetails(segment=segment)
        return replace(examples[0], targets=scores, details=details)

    short, free = skated("short", 30), skated("free", 60)
    errors = np.array([(3.0, 3.0)] * 30 + [(9.0, -9.0)] * free_skates)
    widths = half_widths([short] * 30 + [free] * free_skates, errors)
    assert intervals(widths, free.targets, short.details).tes == pytest.approx((57, 63))
    for details in (free.details, RoutineDetails()):
        assert intervals(widths, free.targets, details).tes == pytest.approx(
            (60 - half_width, 60 + half_width)
        )
    assert intervals(widths, RoutineScores(tes=1, pcs=1), short.details).total == pytest.approx((0, 8))


def test_new_routines_are_answered(fit, unseen):
    assert [c for features, _ in unseen for c in fit.concerns(features) if c.refuses] == []


def test_a_new_venue_is_answered_with_a_warning(fit, unseen):
    venue = np.random.default_rng(3).normal(0, 0.35, WIDTH).astype(np.float32)
    found = [
        concern
        for features, _ in unseen[:20]
        for concern in fit.concerns({"video": features["video"] + venue})
    ]
    assert len(found) > 10 and not any(concern.refuses for concern in found)


@pytest.mark.parametrize("kind", FEATURES)
def test_junk_is_refused_and_is_still_scored_for_evaluation(fit, unseen, kind):
    random = np.random.default_rng(0)
    for features, _ in unseen[:5]:
        junk = {"video": FEATURES[kind](features["video"], random).astype(np.float32)}
        assert any(concern.refuses for concern in fit.concerns(junk))
    assert fit.predict([(junk, DETAILS)])[0].scores.tes >= 0


def test_a_routine_shuffled_in_time_scores_lower_and_a_real_one_loses_nothing(fit, unseen):
    random = np.random.default_rng(0)
    shuffled = [({"video": random.permutation(features["video"])}, None) for features, _ in unseen[:20]]
    for score in ("tes", "pcs"):
        assert (predicted(fit, shuffled, score) < predicted(fit, unseen[:20], score)).all()
    assert np.mean([fit.novelty.disorder(torch.tensor(features["video"])) for features, _ in unseen]) < 0.001


def test_a_little_padding_is_only_warned_of(unseen):
    [concern] = check_features(np.pad(unseen[0][0]["video"], ((0, 10), (0, 0))))
    assert not concern.refuses and "stand still for 16%" in concern.message


def test_features_with_mostly_dead_channels_can_be_learnt(tmp_path):
    random = torch.Generator().manual_seed(0)
    steps = torch.randn(20, 12, 512, generator=random).relu() * (torch.rand(512, generator=random) > 0.9)
    examples = examples_of(tmp_path, [({}, {"tes": 30, "pcs": 30})] * len(steps))
    detector = NoveltyDetector.fit(examples, steps.__getitem__)
    assert not any(concern.refuses for concern in detector.concerns(steps[0]))
