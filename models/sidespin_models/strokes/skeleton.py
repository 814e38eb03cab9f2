"""The 17 COCO keypoints. A pose is `[..., frames, 17, 2]`: x and y in one unit, y pointing down."""

import numpy as np
import torch
from torch import Tensor

JOINTS = 17
SHOULDERS, ELBOWS, WRISTS, HIPS = [5, 6], [7, 8], [9, 10], [11, 12]
"""Left, then right."""
ARMS = SHOULDERS + ELBOWS + WRISTS
OTHER_SIDE = [0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15]

_FEWEST_FOUND = 0.25


def resample(found: np.ndarray, found_at: np.ndarray, times: np.ndarray) -> np.ndarray | None:
    """The pose at `times`, from x, y and confidence `[frames, 17, 3]` at other times.

    A joint is carried across the frames that lack it. None if most frames show nobody.
    """
    seen = found[..., 2] > 0
    if seen.any(axis=1).mean() < _FEWEST_FOUND:
        return None
    pose = np.full((len(times), JOINTS, 2), np.nan, np.float32)
    for joint in np.flatnonzero(seen.any(axis=0)):
        frames = seen[:, joint]
        for axis in range(2):
            pose[:, joint, axis] = np.interp(times, found_at[frames], found[frames, joint, axis])
    return np.where(np.isnan(pose), np.nanmean(pose, axis=1, keepdims=True), pose)


def from_opposite_side(pose: Tensor) -> Tensor:
    """What a distant camera across the court would see. Unlike in a mirror, a right hand stays one."""
    return torch.stack([-pose[..., 0], pose[..., 1]], dim=-1)


def mirrored(pose: Tensor) -> Tensor:
    return from_opposite_side(pose)[..., OTHER_SIDE, :]


def about_torso(pose: Tensor) -> Tensor:
    """Joints from the middle of the torso, in torso lengths: the same wherever the player stands."""
    shoulders = pose[..., SHOULDERS, :].mean(dim=-2, keepdim=True)
    hips = pose[..., HIPS, :].mean(dim=-2, keepdim=True)
    joints = pose - (shoulders + hips) / 2
    length = (shoulders - hips).norm(dim=-1, keepdim=True).median(dim=-3, keepdim=True).values
    # Seen from above, or with its joints missing, a torso has next to no length.
    shortest = joints.abs().amax(dim=(-3, -2, -1), keepdim=True) / 10
    return joints / length.maximum(shortest).clamp(min=1e-6)
