"""The 17 COCO keypoints, and the ViTPose that estimates them.

A pose is `[..., frames, 17, 2]`: x and y in one unit, y pointing down.
"""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sidespin_models.encoders.loading import (
    Normalize,
    crop,
    load_transformer,
    model_type,
    preprocessing,
    resize,
)
from sidespin_models.encoders.precision import frozen_network
from sidespin_models.encoders.weights import weights_folder
from sidespin_models.errors import InputError
from sidespin_models.recipe import Pretrained

JOINTS = 17
SHOULDERS, ELBOWS, WRISTS, HIPS = [5, 6], [7, 8], [9, 10], [11, 12]
"""Left, then right."""
ARMS = SHOULDERS + ELBOWS + WRISTS
OTHER_SIDE = [0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15]

_MIN_FOUND = 0.25
_MARGIN = 1.25
_MIN_CONFIDENCE = 0.1
_COCO_EXPERT = 0


def resample(found: np.ndarray, found_at: np.ndarray, times: np.ndarray) -> np.ndarray | None:
    """The pose at `times`, from x, y and confidence `[frames, 17, 3]` at other times.

    A joint is carried across the frames that lack it. None if most frames show nobody.
    """
    seen = found[..., 2] > 0
    if seen.any(axis=1).mean() < _MIN_FOUND:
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


class PoseEstimator:
    def __init__(self, weights: Pretrained, device: torch.device) -> None:
        folder = weights_folder(weights)
        if (kind := model_type(folder)) != "vitpose":
            raise InputError(f"{weights.name} is a {kind} model. Name a ViTPose to estimate keypoints.")
        model = load_transformer(folder, loader="VitPoseForPoseEstimation")
        if model.config.num_labels != JOINTS:
            raise InputError(f"{weights.name} does not give COCO's {JOINTS} keypoints. Name one that does.")
        self._height, self._width = model.config.backbone_config.image_size
        self._device = device
        self._heatmaps = frozen_network(
            "pose estimator", weights, partial(deepcopy, model), _heatmaps, device
        )
        self._pixels = Normalize.published(preprocessing(folder)).to(device)

    @torch.no_grad()
    def __call__(self, frames: Sequence[np.ndarray], boxes: np.ndarray) -> np.ndarray:
        """For the person in each frame's box `[frames, 4]`: x and y in pixels and confidence, per joint."""
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        # One window size for the clip, so that its frames are resized and estimated in one batch.
        zoom = _MARGIN * ((boxes[:, 2:] - boxes[:, :2]) / (self._width, self._height)).max()
        height, width = max(round(zoom * self._height), 2), max(round(zoom * self._width), 2)
        windows = crop(frames, centres, height, width).to(self._device)
        pixels = self._pixels(resize(windows, (self._height, self._width)))
        found = peaks(self._heatmaps(pixels.permute(0, 3, 1, 2))).cpu().numpy()
        found[..., :2] = centres[:, None] + (found[..., :2] - 0.5) * (width, height)
        found[found[..., 2] < _MIN_CONFIDENCE] = 0
        return found


def _heatmaps(vitpose: Any, pixels: Tensor) -> Tensor:
    experts = torch.full((len(pixels),), _COCO_EXPERT, device=pixels.device)
    return vitpose(pixels, dataset_index=experts).heatmaps


def peaks(heatmaps: Tensor) -> Tensor:
    """`[frames, joints, height, width]` to each peak's x and y, from 0 to 1, and its height.

    A Gaussian's logarithm is a parabola, whose top three values place between the cells.
    """
    from torchvision.transforms.v2.functional import gaussian_blur

    height, width = heatmaps.shape[-2:]
    confidence, place = heatmaps.flatten(2).max(dim=2, keepdim=True)
    logs = gaussian_blur(heatmaps, [3, 3], [0.8, 0.8]).clamp(min=1e-3).log().flatten(2)
    coordinates = []
    for cell, cells, stride in ((place % width, width, 1), (place // width, height, width)):
        before = logs.gather(2, place - stride * (cell > 0))
        after = logs.gather(2, place + stride * (cell < cells - 1))
        bend = (2 * logs.gather(2, place) - before - after).clamp(min=1e-6)
        coordinates.append((cell + ((after - before) / (2 * bend)).clamp(-0.5, 0.5)) / (cells - 1))
    return torch.cat([*coordinates, confidence], dim=2)
