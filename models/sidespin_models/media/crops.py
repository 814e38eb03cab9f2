"""Square centre crops of a video's frames as tensors, from the fastest decoder that can take the video."""

from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from sidespin_models.errors import InfrastructureError
from sidespin_models.gpu.fast_path import FastPath
from sidespin_models.media import nvdec
from sidespin_models.media.video import Video

# In levels of 255. The two decoders agree exactly, but their scalers round differently.
_TOLERANCE = 2.0


def centre_crops(
    video: Video, numbers: np.ndarray, size: int, device: torch.device, deblock: bool = True
) -> Generator[Tensor]:
    """For each row of frame numbers [groups, frames], RGB uint8 [frames, size, size, 3] on the device.

    Each video's first group is decoded both on the GPU and on the CPU, which goes on if they differ.
    NVDEC always deblocks, so beside it the CPU does too, whatever `deblock` says.
    """
    on_gpu = device.type == "cuda" and nvdec.suits_gpu(video)
    with (
        closing(_Groups(partial(_on_cpu, video, size, device, deblock or on_gpu), numbers)) as cpu,
        closing(_Groups(partial(_on_gpu, video, size, device), numbers)) as gpu,
    ):
        ways = {"NVDEC": gpu} if on_gpu else {}
        decode = FastPath("video decoding", cpu, ways, _mean_difference, _TOLERANCE)
        for index in range(len(numbers)):
            yield decode(index)


class _Groups:
    """One decoder's groups by index. It starts anew only when it is asked for another than the next."""

    def __init__(self, decode: Callable[[np.ndarray], Generator[Tensor]], numbers: np.ndarray) -> None:
        self._decode, self._numbers = decode, numbers
        self._groups, self._next = decode(numbers), 0

    def __call__(self, index: int) -> Tensor:
        if index != self._next:
            self.close()
            self._groups = self._decode(self._numbers[index:])
        self._next = index + 1
        return next(self._groups)

    def close(self) -> None:
        self._groups.close()


def _on_gpu(video: Video, size: int, device: torch.device, numbers: np.ndarray) -> Generator[Tensor]:
    try:
        with closing(nvdec.gpu_pictures(video, numbers.ravel(), size, numbers.shape[1], device)) as groups:
            for pictures in groups:
                yield _centre(pictures, size)
    except torch.OutOfMemoryError as error:  # There is no batch to halve, so the CPU takes over.
        raise InfrastructureError(f"The GPU has too little free memory to decode {video.name}.") from error


def _on_cpu(
    video: Video, size: int, device: torch.device, deblock: bool, numbers: np.ndarray
) -> Generator[Tensor]:
    # Many videos are read at once to feed a GPU, so each gets few threads.
    threads = 2 if device.type == "cuda" else 0
    with closing(video.frames(numbers.ravel(), size, threads, deblock)) as frames:
        while arrays := list(islice(frames, numbers.shape[1])):
            yield _centre(torch.from_numpy(np.stack(arrays)), size).to(device)


def _centre(pictures: Tensor, size: int) -> Tensor:
    top, left = (pictures.shape[1] - size) // 2, (pictures.shape[2] - size) // 2
    return pictures[:, top : top + size, left : left + size]


def _mean_difference(found: Tensor, expected: Tensor) -> float:
    return float((found.float() - expected.float()).abs().mean())
