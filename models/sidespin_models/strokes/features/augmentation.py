"""Batches of stored features, each `[batch, frames, ...]`: sub-clips, mirroring, colour jitter, RandAugment.

All frames of a clip change alike. Its geometric operations are multiplied into one warp and its linear colour
operations into one matrix, so a batch is passed over twice, on its device, whatever was drawn.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Self, TypeAlias

import torch
from torch import Tensor
from torch.nn import functional

from sidespin_models.strokes.features import skeleton
from sidespin_models.training.gradients import SampleRng

ClipBatch: TypeAlias = dict[str, Tensor]
_JITTER = {"brightness": 0.3, "contrast": 0.3, "saturation": 0.3}
_HUE_TURNS = 0.05
_LUMA = torch.tensor([0.299, 0.587, 0.114])

# RandAugment's operations, each with its amount at full magnitude.
_LINEAR = {
    "identity": 0.0,
    "shear_x": 0.3,
    "shear_y": 0.3,
    "translate_x": 0.45,
    "translate_y": 0.45,
    "rotate": math.radians(30),
    "brightness": 0.9,
    "contrast": 0.9,
    "saturation": 0.9,
}
_NONLINEAR: dict[str, Callable[[ModuleType, Tensor, float], Tensor]] = {
    "sharpness": lambda vision, frames, strength: vision.adjust_sharpness(frames, 1 + 0.9 * strength),
    "posterize": lambda vision, frames, strength: vision.posterize(frames, 8 - round(4 * strength)),
    "solarize": lambda vision, frames, strength: vision.solarize(frames, 255 * (1 - strength)),
    "autocontrast": lambda vision, frames, strength: vision.autocontrast(frames),
    "equalize": lambda vision, frames, strength: vision.equalize(frames),
}
OPERATIONS = (*_LINEAR, *_NONLINEAR)


def to_device(batch: ClipBatch, device: torch.device) -> ClipBatch:
    return {name: values.to(device, non_blocking=True) for name, values in batch.items()}


def sub_clips(batch: ClipBatch, moments: Tensor) -> ClipBatch:
    """Each clip's frames at its `moments` `[batch, frames]`, which run from 0 to just under 1."""
    clips = torch.arange(len(moments), device=moments.device)[:, None]
    chosen = {}
    for name, values in batch.items():
        frames = values.shape[1]
        rows = clips * frames + (moments * frames).long().clamp(max=frames - 1)
        chosen[name] = values.flatten(0, 1).index_select(0, rows.flatten()).unflatten(0, rows.shape)
    return chosen


def part_of(batch: ClipBatch, start: float, end: float) -> ClipBatch:
    """That share of each clip's time, with as many frames as the whole has."""
    parts = {}
    for name, values in batch.items():
        frames = values.shape[1]
        steps = torch.arange(frames, device=values.device) + 0.5
        parts[name] = values[:, (start * frames + (end - start) * steps).long()]
    return parts


def mirrored(name: str, values: Tensor) -> Tensor:
    """That feature of the mirrored clips. A stroke keeps its label, and is played with the other hand."""
    if name == "pose":
        return skeleton.mirrored(values)
    if name in ("appearance", "arms"):
        return values.flip(2)
    # The two hand crops lie side by side, so that one flip both mirrors and swaps them.
    return values.flip(3)


def mirror_some(batch: ClipBatch, chosen: Tensor) -> ClipBatch:
    """Mirror the clips at these indices."""
    return {name: each.index_copy(0, chosen, mirrored(name, each[chosen])) for name, each in batch.items()}


@dataclass(frozen=True)
class AugmentationParams:
    """What is done to each clip. It is drawn on the CPU, so that the device never has to be waited for."""

    amounts: dict[str, Tensor]
    """By operation, `[batch]`. 0 leaves a clip as it is."""
    strength: float
    """Of the nonlinear operations, which are either applied or not."""

    @classmethod
    def draw(cls, rng: SampleRng, operations: int = 0, magnitude: int = 0) -> Self:
        """Colour jitter, and that many RandAugment operations."""
        order, signs, jitter = rng.rand(3, len(OPERATIONS)).unbind(1)
        strength = magnitude / 30
        drawn = (order.argsort(dim=1) < operations) * (signs - 0.5).sign()
        amounts = dict(zip(OPERATIONS, drawn.T, strict=True)) | {"hue": torch.zeros(len(drawn))}
        for name, most in _LINEAR.items():
            amounts[name] = amounts[name] * most * strength
        for (name, most), share in zip((_JITTER | {"hue": _HUE_TURNS}).items(), jitter.T, strict=False):
            amounts[name] = amounts[name] + most * (2 * share - 1)
        return cls(amounts, strength)


def rand_augment(clips: Tensor, params: AugmentationParams) -> Tensor:
    """uint8 `[batch, frames, side, side, 3]`, which is written to, to float32 from 0 to 255."""
    from torchvision.transforms.v2 import functional as vision  # Slow, and only training needs it.

    for name, operation in _NONLINEAR.items():
        chosen = params.amounts[name].nonzero().flatten().to(clips.device, non_blocking=True)
        if len(chosen):
            clips[chosen] = operation(vision, clips[chosen].movedim(-1, -3), params.strength).movedim(-3, -1)
    return warp(recolour(clips, params), params)


def recolour(clips: Tensor, params: AugmentationParams) -> Tensor:
    """Brightness, contrast, saturation and hue: uint8 `[batch, ..., 3]` to float32 from 0 to 255."""
    brightness, contrast, saturation = (1 + params.amounts[name][:, None, None] for name in _JITTER)
    # Colours are rows, so `grey` takes each to its luma, and `turn` gives a quarter turn about grey.
    grey = _LUMA[:, None].expand(3, 3)
    colour = torch.eye(3) - grey
    turn = torch.tensor([[0.0, 1, -1], [-1, 0, 1], [1, -1, 0]]) @ colour / math.sqrt(3)
    hue = 2 * math.pi * params.amounts["hue"][:, None, None]
    matrix = brightness * contrast * (grey + saturation * (hue.cos() * colour + hue.sin() * turn))
    lift = brightness * (1 - contrast) * grey

    matrix, lift = torch.stack([matrix, lift]).to(clips.device, non_blocking=True)
    colours = clips.reshape(len(clips), -1, 3).float()
    # A sample of the pixels gives the mean colour well enough.
    mean = colours[:, ::37].mean(dim=1, keepdim=True)
    return torch.baddbmm(mean @ lift, colours, matrix).clamp_(0, 255).view(clips.shape)


def warp(clips: Tensor, params: AugmentationParams) -> Tensor:
    """Shear, turn and shift about the middle, to the nearest pixel as RandAugment does."""
    amounts = params.amounts
    cos, sin, one = amounts["rotate"].cos(), amounts["rotate"].sin(), torch.ones(len(clips))
    turn = torch.stack([cos, -sin, sin, cos], dim=1).view(-1, 2, 2)
    shear = torch.stack([one, amounts["shear_x"], amounts["shear_y"], one], dim=1).view(-1, 2, 2)
    shift = 2 * torch.stack([amounts["translate_x"], amounts["translate_y"]], dim=1)
    warps = torch.cat([turn @ shear, shift[..., None]], dim=2).to(clips.device, non_blocking=True)

    batch, frames, height, width, _ = clips.shape
    grid = functional.affine_grid(warps, [batch, 1, height, width], align_corners=False)
    planes = clips.movedim(-1, 2).reshape(batch, frames * 3, height, width)
    warped = functional.grid_sample(planes, grid, mode="nearest", align_corners=False)
    return warped.unflatten(1, (frames, 3)).movedim(2, -1)
