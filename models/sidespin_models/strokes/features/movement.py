"""What a player does, apart from where: signals of the joints, and pictures without the venue."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from sidespin_models.strokes.features import skeleton

# Limbs, the sides of the torso, and the lines that show the swing, the stance and where the head points.
_LINES = torch.tensor(
    [
        *[(5, 7), (7, 9), (6, 8), (8, 10), (11, 13), (13, 15), (12, 14), (14, 16)],
        *[(5, 6), (11, 12), (5, 11), (6, 12)],
        *[(9, 10), (15, 16), (5, 9), (6, 10), (3, 4), (0, 3), (0, 4)],
    ]
)
_NOSE, _BODY = 0, list(range(5, skeleton.JOINTS))
# By colour: the right arm is red, the left arm is blue, and the rest is a green too dim to outshine them.
_BONES = (
    [(6, 8), (8, 10)],
    [(5, 6), (5, 11), (6, 12), (11, 12), (11, 13), (13, 15), (12, 14), (14, 16)],
    [(5, 7), (7, 9)],
)
_BRIGHTNESS = (1.0, 0.3, 1.0)
_DOTS_PER_BONE, _DOT_RADIUS = 8, 0.045


class PoseSignals(nn.Module):
    """The joints, their speeds and the lines between them, each at about unit size."""

    centre: Tensor
    spread: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.count = _signals(torch.zeros(1, 8, skeleton.JOINTS, 2)).shape[2]
        self.register_buffer("centre", torch.zeros(self.count))
        self.register_buffer("spread", torch.ones(self.count))

    def adapt(self, poses: Tensor) -> None:
        """Take each signal's usual size from these clips."""
        poses = torch.cat([poses, skeleton.mirrored(poses)])
        signals = _signals(torch.cat([poses, skeleton.from_opposite_side(poses)]))
        self.centre, self.spread = signals.mean(dim=(0, 1)), signals.std(dim=(0, 1)) + 1e-4

    def signals(self, poses: Tensor) -> Tensor:
        """`[batch, frames, 17, 2]` to `[batch, count, frames]`."""
        return ((_signals(poses) - self.centre) / self.spread).clamp(-4, 4).mT


def _signals(poses: Tensor) -> Tensor:
    """Joints, their speeds and the lines between them: `[batch, frames, 17, 2]` to `[batch, frames, n]`."""
    padded = torch.cat([poses[:, :1], poses, poses[:, -1:]], dim=1)
    joints = skeleton.about_torso(0.6 * poses + 0.2 * (padded[:, :-2] + padded[:, 2:]))
    lines = joints[:, :, _LINES[:, 1]] - joints[:, :, _LINES[:, 0]]
    [speeds] = torch.gradient(joints, dim=1)
    signals = [
        joints[:, :, [_NOSE, *_BODY]],
        speeds[:, :, _BODY],
        functional.normalize(lines, dim=-1),
        lines[..., 0].abs(),
    ]
    # Filters draw their signals evenly, so the arms are listed again to be drawn more often.
    signals += [joints[:, :, 2 * skeleton.ARMS], speeds[:, :, skeleton.ELBOWS + skeleton.WRISTS]]
    return torch.cat([signal.flatten(2) for signal in signals], dim=2)


def what_moves(clips: Tensor) -> Tensor:
    """`[..., frames, height, width, 3]` to one grey channel, less the clip's mean frame, at unit size."""
    grey = clips[..., 1:2].float()  # Green stands in for it.
    changes = grey - grey.mean(dim=-4, keepdim=True)
    # In a still clip, noise must not be blown up.
    return changes / (changes.std(dim=(-4, -3, -2), keepdim=True) + 1)


def drawn(poses: Tensor, side: int) -> Tensor:
    """Joints `[..., 17, 2]`, from -1 to 1 across a picture, to skeletons `[..., side, side, 3]` from 0 to 1.

    A bone is a row of Gaussian dots. Each is a column times a row, so one product draws them all.
    """
    along = torch.linspace(0, 1, _DOTS_PER_BONE, device=poses.device)[:, None, None]
    pixels = (2 * torch.arange(side, device=poses.device) + 1) / side - 1
    colours = []
    for bones, brightness in zip(_BONES, _BRIGHTNESS, strict=True):
        starts, ends = (poses[..., None, list(joints), :] for joints in zip(*bones, strict=True))
        dots = torch.lerp(starts, ends, along).flatten(-3, -2)
        # Exponentials that underflow are slow on a CPU.
        distances = ((dots[..., None] - pixels) / _DOT_RADIUS).square().clamp(max=40)
        across, down = (-distances / 2).exp().unbind(-2)
        colours.append(brightness * (down.mT @ across).clamp(max=1))
    return torch.stack(colours, dim=-1)
