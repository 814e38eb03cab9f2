"""Batches of stored features. Each tensor is `[batch, frames, ...]`, as `extraction` describes."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import torch
from torch import Tensor

from sidespin_models.strokes import skeleton

Batch: TypeAlias = dict[str, Tensor]


def stack(samples: Sequence[Mapping[str, Tensor]]) -> Batch:
    return {name: torch.stack([sample[name] for sample in samples]) for name in samples[0]}


def moved(batch: Batch, device: torch.device) -> Batch:
    return {name: values.to(device) for name, values in batch.items()}


def sub_clips(batch: Batch, moments: Tensor) -> Batch:
    """Each clip's frames at its `moments` `[batch, frames]`, which run from 0 to just under 1."""
    clips = torch.arange(len(moments), device=moments.device)[:, None]
    chosen = {}
    for name, values in batch.items():
        frames = values.shape[1]
        rows = clips * frames + (moments * frames).long().clamp(max=frames - 1)
        chosen[name] = values.flatten(0, 1).index_select(0, rows.flatten()).unflatten(0, rows.shape)
    return chosen


def mirrored(name: str, values: Tensor) -> Tensor:
    """That feature of the mirrored clips. A stroke keeps its label, and is played with the other hand."""
    if name == "pose":
        return skeleton.mirrored(values)
    if name in ("appearance", "arms"):
        return values.flip(2)
    # The two hand crops lie side by side, so that one flip both mirrors and swaps them.
    return values.flip(3)


def mirror_some(batch: Batch, chosen: Tensor) -> Batch:
    """Mirror the clips at these indices."""
    return {name: each.index_copy(0, chosen, mirrored(name, each[chosen])) for name, each in batch.items()}
