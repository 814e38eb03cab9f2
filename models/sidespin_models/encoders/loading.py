"""Loads a published network from its folder, and prepares pictures as it expects them.

Pictures are RGB `[..., height, width, 3]`.
"""

import json
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate
from torch.nn.utils import fuse_conv_bn_eval

from sidespin_models.errors import InputError

TIMM = "timm"
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

# While transformers loads a model, it patches PyTorch and its own classes for the whole process.
_LOADING = threading.Lock()


def model_config(folder: Path) -> dict[str, Any]:
    try:
        return json.loads((folder / "config.json").read_bytes())
    except ValueError as error:
        raise InputError(f"{folder / 'config.json'} is not JSON. Save or download it again.") from error


def model_type(folder: Path) -> str:
    """`timm`, or transformers' name for the architecture."""
    config = model_config(folder)
    return TIMM if "architecture" in config else str(config.get("model_type"))


def load_transformer(folder: Path, loader: str = "AutoModel", **arguments: Any) -> Any:
    """In fp32, through transformers' class `loader`. Weights that the folder lacks are an error."""
    import transformers
    from transformers.utils import logging

    # Otherwise each load draws a bar and lists the weights of the head that is left out.
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    with _LOADING:
        model, report = getattr(transformers, loader).from_pretrained(
            folder,
            dtype=torch.float32,
            output_loading_info=True,
            trust_remote_code=False,
            use_kernels=False,  # Otherwise, on a GPU, native code is fetched from the hub and run.
            **arguments,
        )
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"The weights in {folder} lack {missing[0]}. Save or download them again.")
    return model.eval().requires_grad_(False)


@torch.no_grad()
def fold_batch_norms(network: nn.Module) -> nn.Module:
    """Freeze a ResNet, and make each batch norm part of the convolution that feeds it.

    A blank picture shows which that is. torch.fx would too, but it breaks other threads' modules meanwhile.
    """
    calls: list[tuple[Any, ...]] = []
    with ExitStack() as hooks:
        for layer in network.modules():
            if type(layer) in (nn.Conv2d, nn.BatchNorm2d):
                hooks.enter_context(layer.register_forward_hook(lambda *call: calls.append(call)))
        network.eval()(torch.zeros(1, 3, 64, 64))
    names = {layer: name for name, layer in network.named_modules()}
    for (conv, _, output), (norm, inputs, _) in pairwise(calls):
        if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d) and inputs[0] is output:
            network.set_submodule(names[conv], fuse_conv_bn_eval(conv, norm))
            network.set_submodule(names[norm], nn.Identity())
    return network.requires_grad_(False)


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
    planes = pictures.movedim(-1, -3)
    if pictures.is_cpu and pictures.ndim == 4 and torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        # All that torchvision does in this case, and its import takes a second.
        resized = interpolate(planes, size, mode="bilinear", antialias=True)
    else:
        from torchvision.transforms.v2 import functional

        resized = functional.resize(planes, list(size))
    return resized.movedim(-3, -1).contiguous()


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
