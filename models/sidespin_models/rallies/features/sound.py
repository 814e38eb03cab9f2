"""How loud each band of the sound is within a step, in frames short enough to show the click of a ball."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sidespin_models.media.audio import SAMPLE_RATE

_FRAME = 128
OVERLAP_SECONDS = _FRAME / 2 / SAMPLE_RATE
"""A step's samples reach this far into the next, so that no click falls between two frames."""

_EDGES = np.array([250, 625, 1125, 1875, 3000, 4750, 7500]) * _FRAME // SAMPLE_RATE
BANDS = len(_EDGES) - 1
_TAPER = np.hanning(_FRAME)
_QUIETEST = 1e-7


def band_levels(samples: np.ndarray) -> np.ndarray:
    """`[2, bands]`: the loudest and the median frame's level, in bels. Silence is zero."""
    frames = sliding_window_view(samples, _FRAME)[:: _FRAME // 2]
    power = np.square(np.abs(np.fft.rfft(frames * _TAPER)))
    levels = np.sort(np.log10(1 + np.add.reduceat(power, _EDGES, axis=1)[:, :-1] / _QUIETEST), axis=0)
    return levels[[-1, len(levels) // 2]]
