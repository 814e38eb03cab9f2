"""Chooses the network that turns a run of consecutive frames into one token."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sidespin_models.encoders.loading import TIMM, fast_dtype, load_transformer, model_type
from sidespin_models.encoders.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Normalize, preprocessing
from sidespin_models.encoders.timesformer import TimeSformer
from sidespin_models.encoders.weights import weights_folder
from sidespin_models.errors import InputError
from sidespin_models.recipe import Pretrained


def run_encoder(
    weights: Pretrained, frames: int, size: int, device: torch.device, dtype: torch.dtype
) -> Callable[[Tensor], Tensor]:
    """A function from RGB uint8 [runs, frames, size, size, 3] to float32 [runs, width].

    An image network sees each frame alone, and its vectors are averaged.
    """
    folder = weights_folder(weights)
    if model_type(folder) != "timesformer":
        encode_frames = FrameEncoder(weights, device, dtype)
        if encode_frames.only_size not in (None, size):
            raise InputError(
                f"{weights.name} takes one picture size. Set features.size to {encode_frames.only_size}."
            )
        return lambda runs: encode_frames(runs.flatten(0, 1)).unflatten(0, runs.shape[:2]).mean(1)
    network = TimeSformer(folder, device, dtype)
    if (network.frames, network.size) != (frames, size):
        raise InputError(
            f"{weights.name} takes {network.frames} frames of {network.size} pixels, but the settings give "
            f"it {frames} of {size}. Change features.frames_per_run and features.size, or the encoder."
        )
    return network


class FrameEncoder:
    """A timm network's pooled features, or the CLS embedding of a DINOv2 or a ViT."""

    only_size: int | None = None
    """The picture's side, for those of timm's networks that take no other."""

    def __init__(self, weights: Pretrained, device: torch.device, dtype: torch.dtype | None = None) -> None:
        folder = weights_folder(weights)
        kind = model_type(folder)
        if kind == TIMM:
            network, self.width, published = _load_timm(folder)
            mean, std = published["mean"], published["std"]
            if published.get("fixed_input_size"):
                self.only_size = published["input_size"][-1]
        elif kind in ("dinov2", "vit"):
            network = _ClassToken(folder, kind)
            self.width = network.model.config.hidden_size
            published = preprocessing(folder)
            mean, std = published.get("image_mean", IMAGENET_MEAN), published.get("image_std", IMAGENET_STD)
        else:
            raise InputError(
                f"{weights.name} is a {kind} model, which cannot encode pictures here. "
                "Name a timm model, a DINOv2 or a ViT."
            )
        self._dtype = dtype or fast_dtype(device)
        self._normalize = Normalize(mean, std).to(device)
        self._network = network.to(device, self._dtype).to(memory_format=torch.channels_last)

    @torch.no_grad()
    def __call__(self, pictures: Tensor) -> Tensor:
        """RGB uint8 [frames, height, width, 3], on any device, to float32 [frames, self.width]."""
        return self._network(self._normalize(pictures).to(self._dtype).permute(0, 3, 1, 2)).float()


class _ClassToken(nn.Module):
    def __init__(self, folder: Path, kind: str) -> None:
        super().__init__()
        loading: dict[str, Any] = {"add_pooling_layer": False} if kind == "vit" else {}
        self.model = load_transformer(folder, **loading)
        self.arguments = {"interpolate_pos_encoding": True} if kind == "vit" else {}

    def forward(self, pixels: Tensor) -> Tensor:
        return self.model(pixels, **self.arguments).last_hidden_state[:, 0]


def _load_timm(folder: Path) -> tuple[nn.Module, int, dict[str, Any]]:
    """The network, its width and its published preprocessing."""
    import timm
    from torch.fx.experimental.optimization import fuse

    network = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0)
    network.eval().requires_grad_(False)
    width = getattr(network, "head_hidden_size", network.num_features)
    published = network.pretrained_cfg
    if isinstance(network, timm.models.ResNet):
        network = fuse(network, inplace=True)  # Each batch norm becomes part of its convolution.
    return network, width, published
