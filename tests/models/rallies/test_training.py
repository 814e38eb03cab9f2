from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import save_file

from sidespin_models.rallies import family
from sidespin_models.rallies.features.extraction import RATE, blank_features
from sidespin_models.rallies.sample import LabelledStroke, RallyTargets
from sidespin_models.rallies.training.augmentation import draw_window
from sidespin_models.rallies.training.tape import Tape, labelled_steps
from sidespin_models.training.dataset import load_features
from tests.models.rallies.sample_rallies import fit, sample_recipe, score


def strokes(*rows):
    return [LabelledStroke(time=time, side=side) for time, side in rows]


def test_one_side_tells_the_rest_of_its_rally_but_not_the_next():
    features = blank_features(10 * RATE) | {"span": np.array([0, 10])}
    labelled = labelled_steps(strokes((1, None), (1.5, "left"), (2, None), (8, None), (8.5, None)), features)

    assert labelled.players[:3].tolist() == [1, -1, 1]
    assert labelled.known.tolist() == [1, 1, 1, 0, 0]
    assert labelled.players[3] == -labelled.players[4]


def test_left_is_understood_where_the_tracker_says_near_and_far():
    features = blank_features(RATE) | {"span": np.array([0, 1])}
    features["end_on"][:] = True
    features["keypoints"][:] = np.array([[1.2, 0.8, 1], [0.6, 0.4, 1]])[:, None]

    assert labelled_steps(strokes((0.5, "left")), features).players.tolist() == [1]
    assert labelled_steps(strokes((0.5, "near")), features).players.tolist() == [-1]


def test_strokes_are_as_common_at_the_end_of_a_window_as_at_its_start(rally_examples, tmp_path):
    """Even if every video's strokes are at its start."""
    save_file(blank_features(4 * RATE) | {"span": np.array([0.0, 4])}, tmp_path / "features")
    targets = RallyTargets(strokes=strokes((0.2, None), (0.6, None), (1, None)))
    tape = Tape([replace(rally_examples[0], features=tmp_path / "features", targets=targets)])

    rng = np.random.default_rng(0)
    first, last = np.split(np.mean([draw_window(tape, rng)["target"] for _ in range(300)], axis=0), 2)
    assert last.mean() == pytest.approx(first.mean(), rel=0.25)


def test_the_players_are_told_apart_with_no_side_labelled(rally_examples, tmp_path):
    def without_sides(example):
        times = strokes(*((stroke.time, None) for stroke in example.targets.strokes))
        return replace(example, targets=RallyTargets(strokes=times))

    model = fit(list(map(without_sides, rally_examples[:8])), tmp_path, model={"training": {"epochs": 30}})

    answers = model.predict((load_features(each.features), None) for each in rally_examples[8:])
    assert score(answers, [each.targets.strokes for each in rally_examples[8:]])[1] > 0.9


def test_a_lone_video_with_no_stroke_trains_alike_every_time_and_on_every_device(
    rally_examples, tmp_path_factory, device
):
    examples = [replace(rally_examples[0], targets=RallyTargets(strokes=()))]
    sample = [(load_features(examples[0].features), None)]
    brief = {"training": {"epochs": 2}, "threshold": 0.01, "lone_threshold": 0.01}

    first, second = (fit(examples, tmp_path_factory.mktemp("fit"), device, model=brief) for _ in range(2))

    assert first.predict(sample) == second.predict(sample)
    assert first.predict(sample)[0].strokes


def test_the_self_test_runs(tmp_path, cuda):
    family.self_test(sample_recipe(), cuda, tmp_path)
    assert load_features(tmp_path / "rally.safetensors")["sound"].any()
