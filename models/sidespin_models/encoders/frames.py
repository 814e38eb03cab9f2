"""A frozen image network that turns each frame into one vector."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sidespin_models.encoders.loading import TIMM, load_transformer, model_type, preprocessing
from sidespin_models.encoders.precision import fast_dtype
from sidespin_models.encoders.weights import weights_folder
from sidespin_models.errors import InputError
from sidespin_models.recipe import Pretrained

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Normalise(nn.Module):
    """uint8 [..., 3] to the values that a network was trained on, in fp32."""

    def __init__(self, mean: Sequence[float], std: Sequence[float], device: torch.device) -> None:
        super().__init__()
        self.scale = 1 / (255 * torch.tensor(std, device=device))
        self.shift = -torch.tensor(mean, device=device) / torch.tensor(std, device=device)

    def forward(self, pictures: Tensor) -> Tensor:
        return torch.addcmul(self.shift, pictures.to(self.scale.device).float(), self.scale)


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
            mean, std = published.get("image_mean", _IMAGENET_MEAN), published.get("image_std", _IMAGENET_STD)
        else:
            raise InputError(
                f"{weights.name} is a {kind} model, which cannot encode pictures here. "
                "Name a timm model, a DINOv2 or a ViT."
            )
        self._dtype = dtype or fast_dtype(device)
        self._normalise = Normalise(mean, std, device)
        self._network = network.to(device, self._dtype).to(memory_format=torch.channels_last)

    @torch.no_grad()
    def __call__(self, pictures: Tensor) -> Tensor:
        """RGB uint8 [frames, height, width, 3], on any device, to float32 [frames, self.width]."""
        return self._network(self._normalise(pictures).to(self._dtype).permute(0, 3, 1, 2)).float()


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
