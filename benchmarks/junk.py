"""Videos and features that are not a performance, made from one that is."""

from collections.abc import Callable, Sequence
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw

from sidespin_models.input_checks import Concern
from sidespin_models.media.audio import SAMPLE_RATE
from sidespin_models.media.writer import write_video

Make = Callable[[np.ndarray, np.random.Generator], np.ndarray]
_BARS = np.array([[1, 1, 1], [1, 1, 0], [0, 1, 1], [0, 1, 0], [1, 0, 1], [1, 0, 0], [0, 0, 1]]) * 191


def _bars(frames: np.ndarray, _: np.random.Generator) -> np.ndarray:
    columns = np.arange(frames.shape[2]) * len(_BARS) // frames.shape[2]
    return np.broadcast_to(_BARS[columns], frames.shape)


def _bars_with_marker(frames: np.ndarray, random: np.random.Generator) -> np.ndarray:
    card = _bars(frames, random).copy()
    for number, left in enumerate(np.linspace(0, card.shape[2] - 20, len(card)).astype(int)):
        card[number, -20:, left : left + 20] = 0
    return card


def _coarse_noise(frames: np.ndarray, random: np.random.Generator) -> np.ndarray:
    size = frames.shape[2], frames.shape[1]
    blotches = random.integers(0, 256, (len(frames), 9, 12, 3), np.uint8)
    return np.stack([np.asarray(Image.fromarray(each).resize(size)) for each in blotches])


def _with_timecode(frames: np.ndarray) -> np.ndarray:
    pictures = [Image.fromarray(frame) for frame in frames]
    for number, picture in enumerate(pictures):
        timecode = f"12:{number // 25:02}:{number % 25:02}"
        ImageDraw.Draw(picture).text((4, 4), timecode, fill="white", font_size=picture.height / 10)
    return np.stack([np.asarray(picture) for picture in pictures])


def _looped(frames: np.ndarray, length: int) -> np.ndarray:
    return frames[np.arange(len(frames)) % length]


def _with_second_half(frames: np.ndarray, rest: np.ndarray | int) -> np.ndarray:
    changed = frames.copy()
    changed[len(frames) // 2 :] = rest
    return changed


VIDEOS: dict[str, Make] = {
    "black": lambda frames, _: frames * 0,
    "black with a timecode": lambda frames, _: _with_timecode(frames * 0),
    "white": lambda frames, _: frames * 0 + 255,
    "dark grain": lambda frames, random: random.normal(16, 4, frames.shape),
    "fade": lambda frames, _: frames * 0 + np.linspace(0, 255, len(frames))[:, None, None, None],
    "static": lambda frames, random: random.integers(0, 256, frames.shape),
    "coarse noise": _coarse_noise,
    "colour bars": _bars,
    "moving test card": _bars_with_marker,
    "frozen": lambda frames, _: _looped(frames, 1),
    "frozen with a timecode": lambda frames, _: _with_timecode(_looped(frames, 1)),
    "frozen with grain": lambda frames, random: frames[0] + random.normal(0, 4, frames.shape),
    "looped": lambda frames, _: _looped(frames, len(frames) // 3),
    "black from halfway": lambda frames, _: _with_second_half(frames, 0),
}
"""Each takes and gives `[frames, height, width, 3]`."""

FEATURES: dict[str, Make] = {
    "zeros": lambda steps, _: steps * 0,
    "frozen": lambda steps, _: _looped(steps, 1),
    "frozen from halfway": lambda steps, _: _with_second_half(steps, steps[len(steps) // 2]),
    "looped": lambda steps, _: _looped(steps, 8),
    "noise": lambda steps, random: random.normal(size=steps.shape),
    "noise of the same scale": lambda steps, random: random.normal(steps.mean(0), steps.std(0), steps.shape),
    "shuffled in time": lambda steps, random: random.permutation(steps),
    "channels shuffled": lambda steps, random: random.permutation(steps, axis=1),
    "halved": lambda steps, _: steps / 2,
    "doubled": lambda steps, _: steps * 2,
    "times 1000": lambda steps, _: steps * 1000,
    "normalised": lambda steps, _: steps / np.linalg.norm(steps, axis=1, keepdims=True),
}
"""Each takes and gives `[steps, width]`."""


def write_junk_videos(source: Path, folder: Path) -> dict[str, Path]:
    """Each of `VIDEOS`, with the source's size and length, and hiss for sound."""
    with av.open(source) as container:
        rate = round(container.streams.video[0].guessed_rate or 25)
        frames = np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])
    folder.mkdir(parents=True, exist_ok=True)
    random, paths = np.random.default_rng(0), {name: folder / f"{name}.mp4" for name in VIDEOS}
    hiss = random.normal(0, 0.05, len(frames) * SAMPLE_RATE // rate)
    for name, make in VIDEOS.items():
        write_video(paths[name], make(frames, random).clip(0, 255).astype(np.uint8), rate, hiss)
    return paths


def refusals(kind: str, concerns: Sequence[Sequence[Concern]]) -> dict[str, object]:
    """A table's row, from each input's concerns."""
    refused = sum(any(concern.refuses for concern in each) for each in concerns)
    return {
        "Input": kind,
        "Tried": len(concerns),
        "Refused": refused,
        "Warned of": sum(map(bool, concerns)) - refused,
    }
