"""Frozen networks that turn a run of consecutive frames into one token."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from sidespin_models.encoders.loading import (
    TIMM,
    Normalize,
    fold_batch_norms,
    load_transformer,
    model_type,
    preprocessing,
)
from sidespin_models.encoders.timesformer import TimeSformer
from sidespin_models.encoders.trace_cache import traced_pretrained
from sidespin_models.encoders.weights import weights_folder
from sidespin_models.errors import InputError
from sidespin_models.recipe import Pretrained


def run_encoder(
    weights: Pretrained, frames: int, size: int, device: torch.device, dtype: torch.dtype
) -> Callable[[Tensor], Tensor]:
    """A function from RGB uint8 [runs, frames, size, size, 3], on any device, to float32 [runs, width]."""
    folder = weights_folder(weights)
    if model_type(folder) != "timesformer":
        load = partial(FrameEncoder, weights, size, device, dtype)
        return traced_pretrained(load, weights, folder, device, "frames", size, dtype)
    network = TimeSformer(folder, device, dtype)
    if (network.frames, network.size) != (frames, size):
        raise InputError(
            f"{weights.name} takes {network.frames} frames of {network.size} pixels, but the settings give "
            f"it {frames} of {size}. Change features.frames_per_run and features.size, or the encoder."
        )
    return network


class FrameEncoder:
    """The mean over a run's frames of a timm network's pooled features, or of a DINOv2's or ViT's CLS."""

    def __init__(self, weights: Pretrained, size: int, device: torch.device, dtype: torch.dtype) -> None:
        folder = weights_folder(weights)
        self._kind, self._dtype = model_type(folder), dtype
        if self._kind == TIMM:
            import timm

            network = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0).eval()
            published = network.pretrained_cfg
            if published.get("fixed_input_size") and (only := published["input_size"][-1]) != size:
                raise InputError(f"{weights.name} takes one picture size. Set features.size to {only}.")
            if isinstance(network, timm.models.ResNet):
                fold_batch_norms(network)
            normalize = Normalize(published["mean"], published["std"])
        elif self._kind in ("dinov2", "vit"):
            options: dict[str, Any] = {"add_pooling_layer": False} if self._kind == "vit" else {}
            network = load_transformer(folder, **options)
            normalize = Normalize.published(preprocessing(folder) | {"do_normalize": True})
        else:
            raise InputError(
                f"{weights.name} is a {self._kind} model, which cannot encode pictures here. "
                "Name a timm model, a DINOv2 or a ViT."
            )
        self._normalize = normalize.to(device)
        network = network.to(device, dtype).to(memory_format=torch.channels_last)
        self._network = partial(network, interpolate_pos_encoding=True) if self._kind == "vit" else network

    @torch.no_grad()
    def __call__(self, runs: Tensor) -> Tensor:
        output = self._network(self._normalize(runs.flatten(0, 1)).to(self._dtype).permute(0, 3, 1, 2))
        vectors = output if self._kind == TIMM else output.last_hidden_state[:, 0]
        return vectors.float().unflatten(0, runs.shape[:2]).mean(1)
