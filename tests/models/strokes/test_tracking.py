import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidespin_models.encoders.loading import crop
from sidespin_models.strokes.features import skeleton
from sidespin_models.strokes.features.detection import follow_player


def person(x, height):
    return [x - height / 5, 300 - height, x + height / 5, 300, 0.95]


def followed(people, side):
    frames = [np.array(frame).reshape(-1, 5) for frame in people]
    boxes = follow_player(frames, np.arange(len(frames)), np.arange(len(frames)), side, width=640)
    return None if boxes is None else ((boxes[:, 0] + boxes[:, 2]) / 2).round().tolist()


@pytest.mark.parametrize(("side", "path"), [("left", [100, 110, 120, 130]), ("right", [540, 530, 520, 510])])
def test_the_labelled_player_is_followed_through_frames_without_them(side, path):
    spectators = [person(15, 60), person(625, 70)]
    people = [
        [person(100, 200), person(540, 170), *spectators],
        [],
        [*spectators, person(520, 170)],
        [person(510, 170), person(130, 200), person(320, 110)],
    ]
    assert followed(people, side) == path


def test_without_a_side_a_bystander_at_the_edge_is_not_the_player():
    assert followed([[person(620, 200), person(300, 160)]], None) == [300]


def test_a_lone_player_is_followed_on_either_side_and_nobody_is_none():
    assert followed([[person(500, 150)]], "left") == [500]
    assert followed([[], []], "left") is None


def test_missing_keypoints_are_filled_in_by_time():
    found = np.ones((5, 17, 3), np.float32)
    found[..., 0] = np.arange(5)[:, None]
    found[2] = found[:, 16] = 0
    pose = skeleton.resample(found, np.arange(5), np.array([1.5, 2]))
    np.testing.assert_allclose(pose[..., 0], np.tile([[1.5], [2]], 17))
    assert skeleton.resample(np.zeros((5, 17, 3)), np.arange(5), np.arange(5)) is None


@given(st.integers(-40, 60), st.integers(-40, 60), st.integers(1, 15))
def test_a_crop_is_a_window_on_the_picture_in_black_surroundings(x, y, half):
    frame = np.random.default_rng(0).integers(1, 256, (12, 20, 3), np.uint8)
    padded = np.pad(frame, ((100, 100), (100, 100), (0, 0)))
    expected = padded[100 + y - half : 100 + y + half, 100 + x - half : 100 + x + half]
    np.testing.assert_array_equal(crop([frame], np.array([[x, y]]), 2 * half, 2 * half)[0], expected)


def test_near_and_far_are_told_by_the_feet():
    near, far, umpire = [40, 40, 70, 100, 0.9], [45, 10, 60, 40, 0.9], [0, 20, 10, 55, 0.9]
    people, times = [np.array([near, far, umpire], float)] * 2, np.array([0.0, 1.0])
    found = [follow_player(people, times, times, side, 100)[0].tolist() for side in ("near", "far")]
    assert found == [near[:4], far[:4]]
