"""Estimates a player's keypoints, with a ViTPose."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms.v2.functional import gaussian_blur

from sidespin_models.encoders.loading import load_transformer, model_type, preprocessing
from sidespin_models.encoders.precision import fast_dtype
from sidespin_models.encoders.weights import weights_folder
from sidespin_models.errors import InputError
from sidespin_models.recipe import Pretrained
from sidespin_models.strokes.pictures import Pixels, crop, resize
from sidespin_models.strokes.skeleton import JOINTS

_MARGIN = 1.25
_LEAST_CONFIDENCE = 0.1
_COCO_EXPERT = 0


class PoseEstimator:
    def __init__(self, weights: Pretrained, device: torch.device) -> None:
        folder = weights_folder(weights)
        if (kind := model_type(folder)) != "vitpose":
            raise InputError(f"{weights.name} is a {kind} model. Name a ViTPose to estimate keypoints.")
        model = load_transformer(folder, loader="VitPoseForPoseEstimation")
        if model.config.num_labels != JOINTS:
            raise InputError(f"{weights.name} does not give COCO's {JOINTS} keypoints. Name one that does.")
        self._height, self._width = model.config.backbone_config.image_size
        self._device, self._dtype = device, fast_dtype(device)
        self._model = model.to(device, self._dtype)
        self._pixels = Pixels.published(preprocessing(folder)).to(device)

    @torch.no_grad()
    def __call__(self, frames: Sequence[np.ndarray], boxes: np.ndarray) -> np.ndarray:
        """For the person in each frame's box `[frames, 4]`: x and y in pixels and confidence, per joint."""
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        # One window size for the clip, so that its frames are resized and estimated in one batch.
        zoom = _MARGIN * ((boxes[:, 2:] - boxes[:, :2]) / (self._width, self._height)).max()
        height, width = max(round(zoom * self._height), 2), max(round(zoom * self._width), 2)
        windows = crop(frames, centres, height, width).to(self._device)
        pixels = self._pixels(resize(windows, (self._height, self._width))).to(self._dtype)
        experts = torch.full((len(frames),), _COCO_EXPERT, device=self._device)
        heatmaps = self._model(pixels.permute(0, 3, 1, 2), dataset_index=experts).heatmaps
        found = peaks(heatmaps.float()).cpu().numpy()
        found[..., :2] = centres[:, None] + (found[..., :2] - 0.5) * (width, height)
        found[found[..., 2] < _LEAST_CONFIDENCE] = 0
        return found


def peaks(heatmaps: Tensor) -> Tensor:
    """`[frames, joints, height, width]` to each peak's x and y, from 0 to 1, and its height.

    A Gaussian's logarithm is a parabola, whose top three values place between the cells.
    """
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
