"""What can be said against an input without knowing the training data."""

import numpy as np
from pydantic import BaseModel

_SHORTEST_LOOPED = 12
_LOOP_MISMATCH = 0.25
_FROZEN_CHANGE = 0.01
_DEAD_SHARE_REFUSED, _DEAD_SHARE_WARNED = 0.3, 0.1


class Concern(BaseModel, frozen=True):
    """A reason to distrust an answer, with the remedy."""

    message: str
    refuses: bool = True
    """False if the answer is still given, with this as a warning."""


def check_features(steps: np.ndarray) -> list[Concern]:
    """Whether a routine's features, `[steps, width]`, stand still or go round in a loop."""
    steps = steps.astype(np.float64)
    changes = np.square(np.diff(steps, axis=0)).sum(axis=1)
    if not changes.any():
        return [Concern(message="The features never change, as for a blank or frozen picture.")]
    sizes = np.square(steps[1:]).sum(axis=1)
    frozen = float(np.mean(changes <= _FROZEN_CHANGE**2 * sizes))
    if concerns := dead_time(frozen, "The features stand still"):
        return concerns
    if len(steps) >= _SHORTEST_LOOPED and loop_mismatch(steps) < _LOOP_MISMATCH:
        return [Concern(message="The features repeat one stretch in a loop.")]
    return []


def dead_time(share: float, what: str) -> list[Concern]:
    """The concern, if any, about an input that shows nothing for this share of its length."""
    if share < _DEAD_SHARE_WARNED:
        return []
    return [Concern(message=f"{what} for {share:.0%} of the time.", refuses=share >= _DEAD_SHARE_REFUSED)]


def loop_mismatch(steps: np.ndarray) -> float:
    """How well `[steps, width]` matches itself at its best lag, beside the shorter lags: 0 for a loop."""
    count = len(steps)
    centred = steps - steps.mean(axis=0, dtype=np.float64)
    spectrum = np.square(np.abs(np.fft.rfft(centred, 2 * count, axis=0))).sum(axis=1)
    # Up to a little over half, so that two plays count even when the second is cut short.
    lags = np.arange(1, int(0.6 * count) + 1)
    energy = np.square(centred).sum(axis=1).cumsum()
    overlap = energy[count - 1 - lags] + energy[-1] - energy[lags - 1]
    mismatch = (overlap - 2 * np.fft.irfft(spectrum)[lags]) / (count - lags)
    usual = mismatch.cumsum() / lags
    return float((mismatch / (usual + 1e-12)).min(initial=1, where=usual > 0))
