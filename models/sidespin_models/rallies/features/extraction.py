"""Turns a video into features, one step every 40 ms whatever its frame rate.

| Feature | Shape | Holds |
|---|---|---|
| `keypoints` | `[steps, 2, 17, 3]` | joints in picture heights, and confidence; zero if unseen |
| `end_on` | `[steps]` | whether the players are near and far, rather than left and right |
| `motion` | `[steps, 2, 3, grid, grid]` | see `motion.py` |
| `ball` | `[steps, bins]` | see `motion.py` |
| `sound` | `[steps, 2, bands]` | see `sound.py` |
| `scene` | `[steps, 9, 16]` | the whole picture in grey, by which near-duplicates are found |
| `span` | `[2]` | the cut's start and end, in seconds |
"""

import math
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch
from PIL import Image

from sidespin_models.interface import Extracted, ExtractionFailure, Features, Recording
from sidespin_models.media.audio import sound_windows
from sidespin_models.media.info import UnreadableFileError
from sidespin_models.media.video import Video
from sidespin_models.players.tracking import Players, PlayerTracker
from sidespin_models.rallies.features.motion import BALL_BINS, GRID, MotionMeter
from sidespin_models.rallies.features.sound import BANDS, OVERLAP_SECONDS, band_levels
from sidespin_models.rallies.sample import RallyCut
from sidespin_models.rallies.settings import RallyFeatures

RATE = 25
SHAPES = {
    "keypoints": (2, 17, 3),
    "end_on": (),
    "motion": (2, 3, GRID, GRID),
    "ball": (BALL_BINS,),
    "sound": (2, BANDS),
    "scene": (9, 16),
}
"""Of one step."""

_NOBODY = Players(np.zeros((2, 17, 3), np.float32), np.zeros((2, 4), np.float32), end_on=False)


def blank_features(steps: int) -> Features:
    """Those of a black and silent video."""
    return {name: np.zeros((steps, *shape), np.float16) for name, shape in SHAPES.items()}


@dataclass(frozen=True)
class Stretch:
    """Consecutive steps of a video."""

    features: Features
    pictures: list[np.ndarray]
    """One for each step."""


class RallyExtractor:
    def __init__(self, settings: RallyFeatures, device: torch.device) -> None:
        self._settings = settings
        self._tracker = PlayerTracker(settings.tracking, device) if settings.tracking else None

    def extract(self, recordings: Iterable[Recording]) -> Iterator[Extracted | ExtractionFailure]:
        for recording in recordings:
            video = recording.video
            for key, cut in recording.cuts.items():
                try:
                    video = video or Video(recording.path, recording.name)
                    yield Extracted(key, self._whole(video, cut))
                except UnreadableFileError as error:
                    yield ExtractionFailure(key, str(error))

    def _whole(self, video: Video, cut: RallyCut) -> Features:
        parts = [stretch.features for stretch in self.stretches(video, cut)]
        features = {name: np.concatenate([part[name] for part in parts]) for name in SHAPES}
        return features | {"span": np.array(span_of(video, cut))}

    def stretches(self, video: Video, cut: RallyCut) -> Generator[Stretch]:
        """The cut, a second at a time, from one pass over the picture and one over the sound."""
        start, end = span_of(video, cut)
        times = start + np.arange(max(1, math.ceil((end - start) * RATE - 1e-3))) / RATE
        with closing(self._steps(video, times, end)) as steps:
            while some := list(islice(steps, RATE)):
                features = blank_features(len(some))
                for row, (measured, _) in enumerate(some):
                    for name, values in measured.items():
                        features[name][row] = values
                yield Stretch(features, [picture for _, picture in some])

    def _steps(self, video: Video, times: np.ndarray, end: float) -> Generator[tuple[Features, np.ndarray]]:
        # The frame that begins nearest to a step, so that other frame rates are neither early nor late.
        half_frame = min(video.seconds / video.frame_count, 1 / RATE) / 2
        numbers = video.timeline.numbers(times + half_frame - 2e-3)
        short_side = min(self._settings.picture_size, video.width, video.height)
        meter = MotionMeter(1 / RATE)
        with (
            closing(video.frames(numbers, short_side)) as pictures,
            closing(sound_windows(video, times, 1 / RATE + OVERLAP_SECONDS, end)) as sounds,
        ):
            frames = zip(video.timeline.times(numbers), pictures, strict=True)
            for shown_at, picture, players in self._with_players(frames):
                measured = meter(picture, shown_at, players.boxes) | {
                    "scene": _thumbnail(picture),
                    "keypoints": players.keypoints * (video.width / video.height, 1, 1),
                    "end_on": np.array(players.end_on),
                }
                if self._settings.sound and video.sound:
                    measured["sound"] = band_levels(next(sounds))
                yield measured, picture

    def _with_players(
        self, frames: Iterable[tuple[float, np.ndarray]]
    ) -> Iterator[tuple[float, np.ndarray, Players]]:
        """The tracker sees only some of the frames, so the others wait for the next that it sees."""
        before, waiting = _NOBODY, []
        session = self._tracker.start() if self._tracker else None
        stride = max(1, round(RATE / self._settings.tracking.rate)) if self._settings.tracking else 1
        for step, (shown_at, picture) in enumerate(frames):
            waiting.append((shown_at, picture))
            if step % stride == 0:
                after = session.step(picture, shown_at) if session else _NOBODY
                for count, frame in enumerate(waiting, 1):
                    yield *frame, _between(before, after, count / len(waiting))
                before, waiting = after, []
        yield from ((*frame, before) for frame in waiting)


def _between(before: Players, after: Players, share: float) -> Players:
    return replace(after, keypoints=keypoints_between(before.keypoints, after.keypoints, share))


def keypoints_between(before: np.ndarray, after: np.ndarray, share: np.ndarray | float) -> np.ndarray:
    """`[..., 3]`, that share of the way. A joint that one of the two lacks is as in the nearer."""
    nearer = np.where(share < 0.5, before, after)
    return np.where(before[..., 2:] * after[..., 2:] > 0, before + share * (after - before), nearer)


def span_of(video: Video, cut: RallyCut) -> tuple[float, float]:
    if problem := cut.video_problem(video.seconds):
        raise UnreadableFileError(video.name, problem)
    return cut.start, min(cut.end or video.seconds, video.seconds)


def _thumbnail(picture: np.ndarray) -> np.ndarray:
    """Green stands in for grey, and most pixels are skipped before the rest are averaged."""
    skip = max(1, len(picture) // 72)
    green = Image.fromarray(picture[::skip, ::skip, 1])
    height, width = SHAPES["scene"]
    return np.asarray(green.resize((width, height), Image.Resampling.BOX))
