"""Describes each player's step in terms that no camera, handedness or volume changes.

Nothing here looks further than `REACH` steps, so a long video is described as a short one is. Tensors begin
with `[batch, steps]`. A mirrored picture gives the same description: a horizontal quantity is only ever
given towards the opponent, away from the body, or without its sign.
"""

import torch
from torch import Tensor
from torch.nn import functional

from sidespin_models.rallies.features.motion import GRID
from sidespin_models.rallies.features.sound import BANDS

_AVERAGED = 8
REACH = _AVERAGED + 2

_HALVES_OF_BODY = [[5, 7, 9, 11, 13, 15], [6, 8, 10, 12, 14, 16]]
_TORSO = [5, 6, 11, 12]
LIMB_WIDTH, BODY_WIDTH = 9 * len(_HALVES_OF_BODY[0]), 8
MOTION_WIDTH = 3 * GRID * GRID + 1
SOUND_WIDTH = 2 * BANDS + 1


def describe_players(keypoints: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """From `[2, 17, 3]`: the halves of each body `[2, 2, width]`, the bodies `[2, width]`, and facing `[2]`.

    Facing is 1 if the opponent is to the right, -1 if to the left, and near 0 if straight ahead.
    """
    joints, confidence = keypoints[..., :2], keypoints[..., 2:]
    found = (confidence > 0).float()
    seen = found[..., _TORSO, :].amin(dim=-2)
    centre = joints[..., _TORSO, :].mean(dim=-2)
    offsets = (joints - centre[..., None, :]) * found
    radius = offsets.square().sum(dim=-1).mean(dim=-1, keepdim=True).sqrt()
    size = _local_mean(radius, seen).clamp(min=0.01)

    both = (_local_mean(seen, torch.ones_like(seen)) > 0).float().amin(dim=2, keepdim=True)
    place = _local_mean(centre, seen)
    way = (place.flip(2) - place) * both
    distance = way.norm(dim=-1, keepdim=True).clamp(min=1e-3)
    across, down = (way / distance).split(1, dim=-1)
    # Without an opponent in view, the first player is taken to be on the left.
    facing = torch.tanh(3 * across) + (1 - both) * across.new_tensor([[1], [-1]])

    drift = _velocity(centre, seen) / size
    body = torch.cat(
        [
            torch.asinh(10 * torch.cat([drift[..., :1] * facing, drift[..., :1].abs(), drift[..., 1:]], -1)),
            down,
            facing.abs(),
            both * torch.log(size / size.flip(2)),
            both * torch.log1p(distance / size) / 2,
            seen,
        ],
        dim=-1,
    )
    usable = (found * seen[..., None])[..., _HALVES_OF_BODY, :]
    limbs = _limbs((offsets / size[..., None])[..., _HALVES_OF_BODY, :], usable, facing[..., None])
    return limbs, body * seen, facing[..., 0]


def _limbs(joints: Tensor, usable: Tensor, facing: Tensor) -> Tensor:
    velocity = _velocity(joints, usable)
    x, y = joints.unbind(-1)
    vx, vy = torch.asinh(10 * velocity).unbind(-1)
    speed = torch.asinh(10 * velocity.norm(dim=-1))
    outward = torch.tanh(3 * x)
    apart = (joints - joints.flip(3)).norm(dim=-1)
    terms = [x * facing, x.abs(), y, apart, vx * facing, vx * outward, vx.abs(), vy, speed]
    return (torch.stack(terms, dim=-1) * usable).flatten(-2)


def describe_motion(motion: Tensor, facing: Tensor) -> Tensor:
    """`[2, 3, grid, grid]` to `[2, width]`, as if each player faced right."""
    changed, flow = motion[..., :1, :, :], torch.asinh(4 * motion[..., 1:, :, :])
    amount = changed.mean(dim=(-3, -2, -1), keepdim=True)
    usual = _local_mean(amount, torch.ones_like(amount))
    cells = torch.cat([(changed / (usual + 0.01)).sqrt(), flow], dim=-3)
    mirrored = cells.flip(-1) * cells.new_tensor([1, -1, 1])[:, None, None]
    cells = torch.lerp(mirrored, cells, (1 + facing[..., None, None, None]) / 2)
    return torch.cat([cells.flatten(-3), 4 * amount.flatten(-3).sqrt()], dim=-1)


def describe_ball(ball: Tensor) -> Tensor:
    """`[bins]` to `[2, bins]`, each from that player's end. What flickers in one place is no ball."""
    ball = (ball - _local_mean(ball, torch.ones_like(ball))).clamp(min=0)
    return torch.stack([ball, ball.flip(-1)], dim=2)


def describe_sound(sound: Tensor) -> Tensor:
    """`[2, bands]` to `[1, width]`: each step's levels above the background about it."""
    heard = (sound.amax(dim=(-2, -1), keepdim=True) > 0).float()
    background = _local_mean(sound[..., 1:, :], heard)
    above = (sound - background).clamp(-2, 4) * heard
    return torch.cat([above.flatten(-2), heard.flatten(-2)], dim=-1)[:, :, None]


def shifted(values: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """The values that many steps before and after each, and zero beyond the ends."""
    padded = functional.pad(values, (0, 0) * (values.ndim - 2) + (steps, steps))
    return padded[:, : -2 * steps], padded[:, 2 * steps :]


def _velocity(values: Tensor, known: Tensor) -> Tensor:
    """Per step, and zero beside a gap."""
    (before, after), (known_before, known_after) = shifted(values, 1), shifted(known, 1)
    return (after - before) / 2 * known_before * known_after


def _local_mean(values: Tensor, weights: Tensor) -> Tensor:
    def total(summed: Tensor) -> Tensor:
        padded = functional.pad(summed, (0, 0) * (summed.ndim - 2) + (_AVERAGED, _AVERAGED))
        return padded.unfold(1, 2 * _AVERAGED + 1, 1).sum(dim=-1)

    return total(values * weights) / total(weights).clamp(min=1e-6)
