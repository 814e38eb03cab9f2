import pytest
import torch

from sidespin_models.strokes.features import skeleton
from sidespin_models.strokes.features.augmentation import part_of
from sidespin_models.strokes.features.movement import PoseSignals, drawn, what_moves


@pytest.fixture
def poses():
    return torch.rand(3, 8, skeleton.JOINTS, 2, generator=torch.Generator().manual_seed(0)) - 0.5


def test_what_moves_is_the_same_in_any_hall():
    torch.manual_seed(0)
    player, halls = 50 * torch.rand(2, 4, 6, 6, 3), 200 * torch.rand(2, 2, 1, 6, 6, 3)
    torch.testing.assert_close(what_moves(player + halls[0]), what_moves(player + halls[1]))
    assert not what_moves(halls[0].expand_as(player)).any()


def test_each_arm_is_drawn_where_it_is_in_its_own_colour():
    pose = torch.zeros(skeleton.JOINTS, 2)
    pose[skeleton.WRISTS] = torch.tensor([[0.65, -0.45], [-0.55, 0.25]])
    picture = drawn(pose, 20)
    assert picture[5, 16].round().tolist() == [0, 0, 1]
    assert picture[12, 4].round().tolist() == [1, 0, 0]
    assert picture[16:].max() < 1e-6


def test_a_mirrored_pose_is_drawn_mirrored_with_the_arms_exchanged(poses):
    torch.testing.assert_close(drawn(skeleton.mirrored(poses), 16), drawn(poses, 16).flip(-2, -1))


def test_signals_are_the_same_wherever_the_player_stands_and_however_near(poses):
    signals = PoseSignals()
    signals.adapt(poses)
    moved = 0.3 * poses + torch.tensor([1.2, 0.4])
    torch.testing.assert_close(signals.signals(moved), signals.signals(poses), atol=1e-3, rtol=0)


def test_a_part_of_a_clip_keeps_its_number_of_frames():
    batch = {"pose": torch.arange(8)[None]}
    assert part_of(batch, 0.5, 1)["pose"].tolist() == [[4, 4, 5, 5, 6, 6, 7, 7]]
    assert part_of(batch, 0, 1)["pose"].equal(batch["pose"])
