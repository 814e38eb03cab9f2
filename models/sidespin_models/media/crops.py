"""Square centre crops of a video's frames as tensors, from the fastest decoder that can take the video."""

import logging
from collections.abc import Generator
from contextlib import closing
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from sidespin_models.media import nvdec
from sidespin_models.media.video import Video

logger = logging.getLogger(__name__)


def centre_crops(video: Video, numbers: np.ndarray, size: int, device: torch.device) -> Generator[Tensor]:
    """For each row of frame numbers [groups, frames], RGB uint8 [frames, size, size, 3] on the device."""
    group, done = numbers.shape[1], 0
    if device.type == "cuda" and nvdec.suits_gpu(video) and nvdec.library():
        try:
            with closing(nvdec.gpu_pictures(video, numbers.ravel(), size, group, device)) as groups:
                for pictures in groups:
                    yield _centre(pictures, size)
                    done += 1
        except Exception as error:  # PyNvVideoCodec's errors have no common class.
            logger.warning("The GPU could not decode %s, so the CPU goes on with it: %s", video.name, error)

    # Many videos are read at once to feed a GPU, so each gets few threads.
    threads = 2 if device.type == "cuda" else 0
    with closing(video.frames(numbers[done:].ravel(), size, threads)) as frames:
        while arrays := list(islice(frames, group)):
            yield _centre(torch.from_numpy(np.stack(arrays)), size).to(device)


def _centre(pictures: Tensor, size: int) -> Tensor:
    top, left = (pictures.shape[1] - size) // 2, (pictures.shape[2] - size) // 2
    return pictures[:, top : top + size, left : left + size]
