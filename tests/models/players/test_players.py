import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from torchvision.ops import nms

from sidespin_models.encoders.model_files import model_bytes
from sidespin_models.media.video import Video
from sidespin_models.players.blazepose import BlazePose, Window
from sidespin_models.players.detection import boxes_around, without_overlaps
from sidespin_models.players.litert import LiteNetwork
from sidespin_models.players.settings import Tracking
from sidespin_models.players.tracking import PlayerTracker, TrackingSession, choose_players
from tests.models.threads import at_once

RATE = 12.5
UMPIRE = (160, 50, 70)
"""Where a figure stands, across and down, and its height."""


class WhiteFigures:
    """A detector for drawn scenes, which counts its looks."""

    looks = 0

    def __call__(self, pictures):
        self.looks += 1
        places = ndimage.find_objects(ndimage.label(pictures[0, ..., 0] == 255)[0])
        return [np.array([[x.start, y.start, x.stop, y.stop, 0.95] for y, x in places]).reshape(-1, 5)]


def scene(floor, *figures):
    picture = np.full((180, 320, 3), floor, np.uint8)
    for x, y, height in figures:
        picture[y - height // 2 : y + height // 2, x - height // 5 : x + height // 5] = 255
    return picture


def side_on(step):
    sway = 4 * (step % 2)
    return scene(40, (60 + sway, 120, 60), (250 - sway, 125, 60), UMPIRE)


def end_on(step):
    sway = 4 * (step % 2)
    return scene(120, (170 + sway, 130, 70), (150 - sway, 50, 30), (300, 90, 60))


def followed(session, pictures):
    return [session.step(picture, step / RATE) for step, picture in enumerate(pictures)]


def centres(players):
    return players.boxes.reshape(2, 2, 2).mean(axis=1) * (320, 180)


def test_the_players_are_found_past_a_larger_umpire_and_again_after_a_cut():
    pictures = [*map(side_on, range(20)), *map(end_on, range(20))]
    answers = followed(TrackingSession(WhiteFigures(), None), pictures)
    for players in answers[7:20]:
        assert players.sides == ("left", "right")
        np.testing.assert_allclose(centres(players), [(60, 120), (250, 125)], atol=5)
    for players in answers[27:]:
        assert players.sides == ("near", "far")
        np.testing.assert_allclose(centres(players), [(170, 130), (150, 50)], atol=5)
    assert not any(players.keypoints.any() for players in answers)


def test_the_view_is_judged_anew_when_the_umpire_turns_out_not_to_be_a_player():
    waiting = scene(40, (60, 120, 60), (100, 40, 40))
    playing = [scene(40, (60 + sway, 120, 60), (100, 40, 40), (250 - sway, 80, 60)) for sway in (0, 4) * 4]
    answers = followed(TrackingSession(WhiteFigures(), None), [waiting, *playing])
    assert answers[0].sides == ("near", "far") and answers[-1].sides == ("left", "right")


@pytest.mark.parametrize("panning", [False, True])
def test_the_detector_rests_while_nobody_is_in_view(panning):
    wall, detector = np.random.default_rng(0).integers(0, 250, (12, 100, 1), np.uint8), WhiteFigures()
    wall = wall.repeat(15, axis=0).repeat(15, axis=1).repeat(3, axis=2)
    pictures = (wall[:, 9 * step * panning :][:, :320] for step in range(125))
    answers = followed(TrackingSession(detector, None), pictures)
    assert detector.looks <= 8
    assert not any(players.boxes.any() for players in answers)


@given(st.integers(0, 1000), st.integers(0, 9), st.sampled_from([0.5, 2, 8]))
def test_the_choice_of_players_depends_on_neither_resolution_nor_order(seed, count, zoom):
    random = np.random.default_rng(seed)
    corners, liveliness = random.uniform(0, 500, (count, 2)), random.uniform(0.03, 0.23, count)
    people = np.column_stack(
        [corners, corners + random.uniform(20, 140, (count, 2)), random.uniform(0.4, 1, count)]
    )
    chosen = choose_players(people, liveliness, people[:1], (640, 640))
    zoomed = people * (zoom, zoom, zoom, zoom, 1)
    np.testing.assert_allclose(
        choose_players(zoomed[::-1], liveliness[::-1], zoomed[:1], (640 * zoom,) * 2), chosen * zoom
    )
    assert min(count, 1) <= len(chosen) <= 2


@given(st.integers(0, 1000), st.integers(0, 12))
def test_overlapping_people_are_dropped_as_torchvision_drops_them(seed, count):
    people = torch.rand(count, 5, generator=torch.Generator().manual_seed(seed))
    people[:, 2:4] += 2
    assert np.array_equal(without_overlaps(people.numpy()), people[nms(people[:, :4], people[:, 4], 0.6)])


def test_the_pruned_network_gives_the_whole_ones_outputs_also_in_several_threads(blazepose, capfd):
    pixels = np.random.default_rng(0).random((3, 1, 256, 256, 3), np.float32)
    pruned = LiteNetwork(model_bytes(blazepose), (0, 1, 3))
    assert capfd.readouterr().err == ""
    from ai_edge_litert.interpreter import Interpreter

    whole = Interpreter(model_content=model_bytes(blazepose))
    whole.allocate_tensors()
    for each, outputs in zip(pixels, at_once(pruned, list(pixels)), strict=True):
        whole.set_tensor(whole.get_input_details()[0]["index"], each)
        whole.invoke()
        for place, output in zip((0, 1, 3), outputs, strict=True):
            np.testing.assert_allclose(
                output, whole.get_tensor(whole.get_output_details()[place]["index"]), atol=1e-4
            )


def test_blazepose_finds_nobody_in_a_blank_or_tiny_picture_or_outside_it(blazepose):
    network = BlazePose(blazepose)
    assert network.start(scene(90), np.array([100.0, 20, 160, 170])) is None
    assert network.start(scene(90)[:1, :1], np.zeros(4)) is None
    assert not network(scene(90), Window(-900, 5000, 80, 2)).found


def test_blazepose_agrees_with_mediapipes_own_keypoints(blazepose, realdata):
    path = realdata / "tennis" / "event-05" / "0501.mp4"
    video, numbers = Video(path, path.name), np.arange(0, 60, 4)
    expected = np.load(path.with_suffix(".pose.npy"))[numbers, :, :2] * (video.width, video.height)
    boxes = boxes_around(expected)[[7] * len(numbers)]
    found = BlazePose(blazepose).follow_through(list(video.frames(numbers)), boxes, first=7)
    assert np.linalg.norm(found[..., :2] - expected, axis=-1).mean() < 0.025 * np.ptp(boxes[0, 1::2])


def test_real_players_are_followed_at_720p_across_a_cut_from_side_on_to_end_on(blazepose, realdata):
    paths = realdata / "rallies/lebrun-jorgic/t007.mp4", realdata / "rallies/pavade-altinkaya/t061.mp4"
    pictures = [picture for path in paths for picture in Video(path, path.name).frames(range(0, 30, 2), 720)]
    answers = followed(PlayerTracker(Tracking(), torch.device("cpu")).start(), pictures)
    assert [players.end_on for players in answers] == [False] * 15 + [True] * 15
    hips = np.stack([players.keypoints[:, 11:13, :2].mean(axis=1) for players in answers])
    assert np.abs(hips[:15] - [(0.3, 0.55), (0.66, 0.62)]).max() < 0.12
    assert np.abs(hips[15:] - [(0.39, 0.62), (0.46, 0.44)]).max() < 0.06
