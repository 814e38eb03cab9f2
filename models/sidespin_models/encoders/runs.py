"""Chooses the network that turns a run of consecutive frames into one token."""

from collections.abc import Callable

import torch
from torch import Tensor

from sidespin_models.encoders.frames import FrameEncoder
from sidespin_models.encoders.loading import model_type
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
