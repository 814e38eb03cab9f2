"""Cropping, resizing and normalising. Pictures are RGB `[..., height, width, 3]`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.transforms.v2 import functional

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def preprocessing(folder: Path) -> dict[str, Any]:
    """The settings of the model's own preprocessor, where they were published."""
    path = folder / "preprocessor_config.json"
    return json.loads(path.read_bytes()) if path.exists() else {}


def crop(frames: Sequence[np.ndarray], centres: np.ndarray, height: int, width: int) -> Tensor:
    """A window about each frame's centre (x, y), black outside the picture: `[frames, height, width, 3]`."""
    windows = np.zeros((len(frames), height, width, 3), np.uint8)
    corners = np.rint(centres - (width / 2, height / 2)).astype(int)
    for window, frame, (left, top) in zip(windows, frames, corners, strict=True):
        inside = frame[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
        window[max(-top, 0) :, max(-left, 0) :][: inside.shape[0], : inside.shape[1]] = inside
    return torch.from_numpy(windows)


def resize(pictures: Tensor, size: tuple[int, int]) -> Tensor:
    """Antialiased. Channels stay last in memory, where the CPU has fast uint8 kernels."""
    return functional.resize(pictures.movedim(-1, -3), list(size)).movedim(-3, -1).contiguous()


class Normalize(nn.Module):
    """Values from 0 to 255 to those that a network was trained on. In fp32."""

    scale: Tensor
    shift: Tensor

    def __init__(self, mean: Sequence[float] = IMAGENET_MEAN, std: Sequence[float] = IMAGENET_STD) -> None:
        super().__init__()
        self.register_buffer("scale", 1 / (255 * torch.tensor(std)))
        self.register_buffer("shift", -torch.tensor(mean) / torch.tensor(std))

    @classmethod
    def published(cls, preprocessing: Mapping[str, Any]) -> Self:
        """As a transformers preprocessor's settings say."""
        if not preprocessing.get("do_normalize", True):
            return cls((0.0,) * 3, (1.0,) * 3)
        mean = preprocessing.get("image_mean", IMAGENET_MEAN)
        return cls(mean, preprocessing.get("image_std", IMAGENET_STD))

    def forward(self, pictures: Tensor) -> Tensor:
        return torch.addcmul(self.shift, pictures.to(self.scale.device).float(), self.scale)
