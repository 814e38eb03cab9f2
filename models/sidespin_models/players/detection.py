"""Finds people with a DETR or an RT-DETR. Boxes are corners, in pixels."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from sidespin_models.encoders.loading import (
    Normalize,
    load_transformer,
    model_config,
    model_type,
    preprocessing,
    resize,
)
from sidespin_models.encoders.precision import frozen_network
from sidespin_models.encoders.weights import weights_folder
from sidespin_models.errors import InputError
from sidespin_models.recipe import Pretrained

_MIN_SCORE = 0.4
_NMS_IOU = 0.6


class PersonDetector:
    def __init__(self, weights: Pretrained, size: int, device: torch.device) -> None:
        folder = weights_folder(weights)
        kind = model_type(folder)
        if kind not in ("detr", "rt_detr", "rt_detr_v2"):
            raise InputError(f"{weights.name} is a {kind} model. Name a DETR or an RT-DETR as the detector.")
        self._is_detr = kind == "detr"
        self._size = size
        self._device = device
        classes = {name: int(index) for index, name in model_config(folder).get("id2label", {}).items()}
        if "person" not in classes:
            raise InputError(f"{weights.name} has no class `person`. Name a detector trained on COCO.")
        self._person = classes["person"]

        def load() -> Any:
            model = load_transformer(weights_folder(weights), loader="AutoModelForObjectDetection")
            return model.to(memory_format=torch.channels_last)

        self._queries = frozen_network(
            "person detector", weights, load, self._run, device, _query_error, folder
        )
        self._pixels = Normalize.published({"do_normalize": self._is_detr} | preprocessing(folder)).to(device)

    @torch.no_grad()
    def __call__(self, pictures: np.ndarray, zoom: float = 1) -> list[np.ndarray]:
        """uint8 `[frames, height, width, 3]` to, per frame, `[people, 5]`: corners in pixels, and a score."""
        height, width = pictures.shape[1:3]
        # DETR was trained on pictures in proportion, and RT-DETR on squares.
        stretch = (width / height) ** 0.5 if self._is_detr else 1
        size = round(zoom * self._size / stretch), round(zoom * self._size * stretch)
        pixels = self._pixels(resize(torch.from_numpy(pictures).to(self._device), size))
        found = self._queries(pixels.permute(0, 3, 1, 2)) * torch.tensor([width, height, width, height, 1])
        return [without_overlaps(people[people[:, 4] >= _MIN_SCORE]) for people in found.numpy()]

    def _run(self, model: Any, pixels: Tensor) -> Tensor:
        """`[frames, queries, 5]` on the CPU: corners from 0 to 1, and the score for a person."""
        with torch.autocast(self._device.type, pixels.dtype, enabled=pixels.dtype != torch.float32):
            output = model(pixel_values=pixels)
        logits = output.logits.float().cpu()
        scores = (logits.softmax(dim=-1) if self._is_detr else logits.sigmoid())[..., self._person]
        centres, sizes = output.pred_boxes.float().cpu().chunk(2, dim=-1)
        boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], dim=-1).clamp(0, 1)
        return torch.cat([boxes, scores[..., None]], dim=-1)


def without_overlaps(people: np.ndarray) -> np.ndarray:
    """Non-maximum suppression of `[people, 5]`, likeliest first. torchvision's takes a second to import."""
    people = people[np.argsort(-people[:, 4], kind="stable")]
    starts, ends = people[:, :2], people[:, 2:4]
    shared = (np.minimum(ends[:, None], ends) - np.maximum(starts[:, None], starts)).clip(min=0).prod(axis=2)
    areas = shared.diagonal()
    overlapping = shared > _NMS_IOU * (areas[:, None] + areas - shared)
    kept: list[int] = []
    for index in range(len(people)):
        if not overlapping[index, kept].any():
            kept.append(index)
    return people[kept]


def _query_error(found: Tensor, expected: Tensor) -> float:
    """How far each side's likeliest people are from the nearest of the other's, weighted by their scores.

    RT-DETR ranks its queries, so the least rounding changes their order.
    """
    distances = (found[:, :, None] - expected[:, None]).abs().amax(dim=-1)
    errors = []
    for queries, nearest in ((found, distances.amin(dim=2)), (expected, distances.amin(dim=1))):
        scores, likeliest = queries[..., 4].topk(2)
        errors.append((scores * nearest.gather(1, likeliest)).mean())
    return float(torch.stack(errors).max())


def boxes_around(pose: np.ndarray) -> np.ndarray:
    """About what a detector would give: keypoints stop short of the crown and the soles."""
    least, most = pose.min(axis=1), pose.max(axis=1)
    size = (most - least).max(axis=1, keepdims=True)
    return np.concatenate([least - size * (0.05, 0.1), most + size * (0.05, 0.07)], axis=1)
