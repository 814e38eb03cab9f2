"""Where a picture moves, which tells players from umpires and spectators, and where the video cuts."""

import math

import numpy as np
import torch

from sidespin_models.encoders.loading import resize

_HEIGHT, _WIDTH = 72, 128
_CHANGE = 14
"""Of 255: a thumbnail's pixel that changes by more has seen something move."""
_CUT_SHARE = 0.4
_MEMORY_SECONDS = 1.0
STILL, _LIVELY = 0.03, 0.2
"""Shares of a box that change: what counts for someone who sits still, and the most that counts."""


class Motion:
    """How often each part of the picture has changed within the last second or so of this shot."""

    def __init__(self) -> None:
        self.cut_at = -math.inf
        self._thumbnail: np.ndarray | None = None
        self._changes = np.zeros((_HEIGHT, _WIDTH), np.float32)
        self._time, self._share, self._scale = 0.0, 0.0, np.ones(4)

    def add(self, picture: np.ndarray, time: float) -> bool:
        """Take in the next picture, and tell whether it starts another shot."""
        height, width = picture.shape[:2]
        step = max(1, height // (3 * _HEIGHT))
        sparse = torch.from_numpy(picture[::step, ::step].copy())
        before, self._thumbnail = self._thumbnail, resize(sparse, (_HEIGHT, _WIDTH)).numpy().astype(np.int16)
        changed = np.ones((_HEIGHT, _WIDTH), bool)
        if before is not None:
            changed = np.abs(self._thumbnail - before).max(axis=2) > _CHANGE
        # A camera that pans changes much of every picture, and a cut much of only one.
        share = float(changed.mean())
        is_cut = share > max(_CUT_SHARE, self._share + _CUT_SHARE / 2)
        self._share = 0.0 if before is None else share
        if is_cut:
            self.cut_at, self._changes[:] = time, 0
        else:
            remembered = min(max(time - self.cut_at, 1e-3), _MEMORY_SECONDS)
            self._changes += min(1, (time - self._time) / remembered) * (changed - self._changes)
        self._time, self._scale = time, np.tile((_WIDTH / width, _HEIGHT / height), 2)
        return is_cut

    def liveliness(self, boxes: np.ndarray) -> np.ndarray:
        """A weight for each box in pixels. That of a player is several times that of someone who sits."""
        corners = (boxes[:, :4] * self._scale).astype(int)
        parts = [self._changes[top : bottom + 1, left : right + 1] for left, top, right, bottom in corners]
        return STILL + np.array([min(part.sum() / max(part.size, 1), _LIVELY) for part in parts])
