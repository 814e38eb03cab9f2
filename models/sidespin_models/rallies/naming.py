"""Has a strokes model name each stroke that is found, from the pictures that were decoded to find it."""

from collections import deque
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from sidespin_models.errors import InputError
from sidespin_models.interface import FrameExtractor
from sidespin_models.rallies.features.extraction import RATE, Stretch
from sidespin_models.rallies.prediction import FoundStroke

_AROUND = RATE // 2
"""The steps either side of a contact that make its clip, as for a row with a time in a sheet of strokes."""


@dataclass(frozen=True)
class _Frame:
    picture: np.ndarray
    keypoints: np.ndarray
    """`[2, 17, 3]`, as in a pose file."""


class StrokeNamer:
    """Keeps the pictures of a video's last few seconds. A stroke is found at most `lag` steps after it."""

    def __init__(self, extractor: FrameExtractor, model: Any, lag: int) -> None:
        self._extractor, self._model = extractor, model
        self._frames: deque[_Frame] = deque(maxlen=lag + _AROUND)
        self._reached = 0

    def watch(self, stretch: Stretch) -> None:
        height, width = stretch.pictures[0].shape[:2]
        keypoints = stretch.features["keypoints"] / (width / height, 1, 1)
        self._frames.extend(map(_Frame, stretch.pictures, keypoints))
        self._reached += len(stretch.pictures)

    def named(self, stroke: FoundStroke, step: int, player: int) -> FoundStroke:
        """The stroke with its label, or as it is if the strokes model cannot take it."""
        place = step - (self._reached - len(self._frames))
        frames = list(islice(self._frames, max(0, place - _AROUND), place + _AROUND + 1))
        pictures = [frame.picture for frame in frames]
        keypoints = np.stack([frame.keypoints[player] for frame in frames])
        try:
            clip = self._extractor.from_frames(
                "", pictures, np.arange(len(frames)) / RATE, keypoints, stroke.side
            )
            [answer] = self._model.predict([(clip.features, None)])
        except InputError:
            return stroke
        return stroke.model_copy(
            update={"label": answer.label, "label_confidence": round(answer.confidence, 3)}
        )
