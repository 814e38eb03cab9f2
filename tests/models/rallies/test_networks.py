import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sidespin_models.rallies.networks import peaks, temporal
from sidespin_models.strokes.features.skeleton import OTHER_SIDE
from tests.models.rallies.sample_rallies import random_features


def logits(features):
    torch.manual_seed(0)
    batch = {name: torch.tensor(values.copy()[None]).float() for name, values in features.items()}
    return temporal.TemporalNetwork(8)(batch)[0].detach().numpy()


def test_a_mirrored_picture_gives_the_same_strokes_to_the_other_side():
    features = random_features(30)
    mirrored = features | {
        "keypoints": features["keypoints"][:, ::-1][:, :, OTHER_SIDE] * (-1, 1, 1) + (2, 0, 0),
        "motion": features["motion"][:, ::-1, ..., ::-1] * np.array([1, -1, 1])[:, None, None],
        "ball": features["ball"][:, ::-1],
    }
    np.testing.assert_allclose(logits(mirrored), logits(features) * (1, -1), atol=1e-4)


def test_zoom_and_volume_change_nothing():
    features = random_features(30)
    zoomed = features["keypoints"] * (0.4, 0.4, 1) + (0.2, 0.3, 0)
    changed = features | {"keypoints": zoomed, "sound": features["sound"] + 2}
    np.testing.assert_allclose(logits(changed), logits(features), atol=1e-4)


def test_an_answer_does_not_depend_on_how_far_away_the_ends_of_the_video_are():
    features, reach = random_features(3 * temporal.REACH), temporal.REACH
    part = {name: values[10 : 11 + 2 * reach] for name, values in features.items()}
    np.testing.assert_allclose(logits(part)[reach], logits(features)[10 + reach], atol=1e-6)


@given(st.lists(st.floats(8, 30), min_size=1, max_size=5))
def test_the_training_target_is_read_back_as_its_strokes(gaps):
    contacts = np.cumsum(gaps)
    distances = np.abs(np.arange(170)[:, None] - contacts)

    found = peaks.find_peaks(peaks.bumps(distances.min(axis=1)), distances.argmin(axis=1) % 2, 0.5, 0.5)

    assert [peak.step + peak.offset for peak in found] == pytest.approx(contacts, abs=0.1)
    assert [peak.player for peak in found] == [turn % 2 for turn in range(len(gaps))]
    assert all(peak.confidence > 0.95 for peak in found)
