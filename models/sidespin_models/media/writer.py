"""Writes small H.264 videos. The same input and library versions give the same bytes."""

from collections.abc import Iterable
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from PIL import Image

from sidespin_models.media.audio import SAMPLE_RATE

_BT709 = 1


def write_video(
    path: Path,
    pictures: Iterable[np.ndarray],
    rate: int | Fraction = 25,
    sound: np.ndarray | None = None,
    *,
    crf: int = 28,
    sound_bit_rate: int = 24_000,
) -> None:
    """Pictures are [height, width, 3] RGB uint8 with even sides; sound is 16 kHz mono in [-1, 1].

    The path's extension chooses the container.
    """
    pictures = iter(pictures)
    first = next(pictures)
    with av.open(path.absolute(), "w", container_options={"fflags": "+bitexact"}) as container:
        video = container.add_stream("libx264", rate, {"crf": str(crf), "preset": "veryfast", "threads": "1"})
        assert isinstance(video, av.VideoStream)
        video.height, video.width = first.shape[:2]
        video.codec_context.colorspace = _BT709
        if sound is not None:
            audio = container.add_stream("aac", SAMPLE_RATE, {"flags": "+bitexact"}, layout="mono")
            audio.bit_rate = sound_bit_rate
            samples = av.AudioFrame.from_ndarray(sound.astype(np.float32)[None], "fltp", "mono")
            samples.sample_rate, samples.pts = SAMPLE_RATE, 0
            container.mux(audio.encode(samples) + audio.encode(None))
        converter = VideoReformatter()
        for number, picture in enumerate(chain([first], pictures)):
            frame = converter.reformat(
                av.VideoFrame.from_ndarray(picture, "rgb24"),
                format="yuv420p",
                dst_colorspace=Colorspace.ITU709,
                dst_color_range=ColorRange.MPEG,
                threads=1,
            )
            frame.pts = number
            container.mux(video.encode(frame))
        container.mux(video.encode(None))


def write_pan(path: Path, seconds: int, height: int) -> None:
    """A 16:9 pan over a random texture at 25 frames a second, with noise for sound."""
    random, width, frames = np.random.default_rng(0), height * 16 // 9, 25 * seconds
    coarse = Image.fromarray(random.integers(0, 256, (80, 160, 3), np.uint8))
    texture = np.asarray(coarse.resize((width + 5 * frames, height + frames), Image.Resampling.BICUBIC))
    pan = (np.ascontiguousarray(texture[n : n + height, 5 * n : 5 * n + width]) for n in range(frames))
    write_video(path, pan, 25, random.normal(0, 0.1, seconds * SAMPLE_RATE), crf=18)
