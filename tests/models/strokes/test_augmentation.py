import math

import pytest
import torch
from torchvision.transforms.v2 import functional as vision

from sidespin_models.strokes.features import skeleton
from sidespin_models.strokes.features.augmentation import (
    OPERATIONS,
    AugmentationParams,
    mirror_some,
    rand_augment,
    sub_clips,
)
from sidespin_models.strokes.networks.super_image import tiled
from sidespin_models.training.gradients import SampleRng


@pytest.fixture
def clips():
    """Three smooth clips of two frames, in middling colours."""
    coarse = torch.randint(70, 170, (3, 2, 3, 4, 4), generator=torch.Generator().manual_seed(0))
    return vision.resize(coarse.byte(), [40, 40]).movedim(2, -1).contiguous()


def test_mirroring_swaps_joints_and_hand_crops():
    left, right = torch.rand(2, 2, 3, 4, 4, 3)
    batch = {
        "body": torch.rand(2, 3, 8, 8, 3),
        "hands": torch.cat([left, right], dim=3),
        "pose": torch.rand(2, 3, 17, 2),
        "appearance": torch.rand(2, 3, 2, 10),
    }
    mirrored = mirror_some(batch, torch.tensor([1]))

    assert all(torch.equal(mirrored[name][0], batch[name][0]) for name in batch)
    assert torch.equal(mirrored["body"][1, :, :, 0], batch["body"][1, :, :, -1])
    assert torch.equal(mirrored["hands"][1], torch.cat([right[1].flip(2), left[1].flip(2)], dim=2))
    assert torch.equal(mirrored["appearance"][1, :, 0], batch["appearance"][1, :, 1])
    for left_joint in range(1, skeleton.JOINTS, 2):
        swapped = batch["pose"][1][:, [left_joint + 1, left_joint]] * torch.tensor([-1, 1])
        assert torch.equal(mirrored["pose"][1][:, [left_joint, left_joint + 1]], swapped)
    again = mirror_some(mirrored, torch.tensor([1]))
    assert all(torch.equal(again[name], batch[name]) for name in batch)


def test_the_two_sub_clips_interleave_and_tile_in_reading_order():
    frames = torch.arange(32).view(1, 32, 1, 1, 1).expand(2, 32, 2, 2, 3)
    moments = (torch.arange(16) + torch.tensor([[0.25], [0.75]])) / 16
    first, second = tiled(sub_clips({"body": frames}, moments)["body"], grid=4)[:, ::2, ::2, 0]
    assert torch.equal(first, torch.arange(0, 32, 2).view(4, 4))
    assert torch.equal(second, first + 1)


@pytest.mark.parametrize(
    ("name", "amount", "plain"),
    [
        ("identity", 1, lambda clip: clip),
        ("brightness", 0.3, lambda clip: vision.adjust_brightness(clip, 1.3)),
        ("saturation", -0.4, lambda clip: vision.adjust_saturation(clip, 0.6)),
        ("contrast", 0.3, lambda clip: vision.adjust_contrast(torch.cat(list(clip), 1), 1.3).chunk(2, 1)),
        ("rotate", math.radians(20), lambda clip: vision.rotate(clip, 20)),
        ("translate_x", 0.1, lambda clip: vision.affine(clip, 0, [-4, 0], 1, [0, 0])),
        ("shear_x", 0.2, lambda clip: vision.affine(clip, 0, [0, 0], 1, [math.degrees(math.atan(0.2)), 0])),
        ("equalize", 1, vision.equalize),
        ("posterize", 1, lambda clip: vision.posterize(clip, 6)),
    ],
)
def test_an_operation_does_what_torchvisions_does_to_the_chosen_clip(clips, name, amount, plain):
    amounts = {each: torch.zeros(3) for each in (*OPERATIONS, "hue")} | {
        name: torch.tensor([0.0, amount, 0.0])
    }
    changed = rand_augment(clips.clone(), AugmentationParams(amounts, strength=0.5))
    expected = torch.stack(list(plain(clips[1].movedim(-1, 1)))).movedim(1, -1)
    assert (changed[1] - expected).abs().mean() < 1
    torch.testing.assert_close(changed[[0, 2]], clips[[0, 2]].float(), atol=1e-3, rtol=0)


def test_a_clip_is_augmented_alike_in_any_batch(clips):
    together = rand_augment(
        clips.clone(), AugmentationParams.draw(SampleRng([5, 6, 7]), operations=6, magnitude=9)
    )
    alone = rand_augment(
        clips[2:].clone(), AugmentationParams.draw(SampleRng([7]), operations=6, magnitude=9)
    )
    torch.testing.assert_close(alone[0], together[2], atol=1e-3, rtol=0)
    assert (alone[0] - clips[2]).abs().mean() > 5
