"""How a stroke is written as a bump over the steps, and read back from one."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import correlate1d, maximum_filter1d

_SPREAD = 1.3
_GATHERED = 3
_APART = 6
"""Two strokes are never found closer than this."""
_EXCHANGE = 25
"""A stroke is returned within this time. All of these are in steps."""
REACH = _GATHERED + _APART + _EXCHANGE


@dataclass(frozen=True)
class Peak:
    step: int
    offset: float
    """From that step to the contact, in steps."""
    confidence: float
    player: int
    supported: bool
    """Whether it is sure, or a sure one is near."""

    def counts_after(self, last: "Peak | None") -> bool:
        """Strokes come in rallies, while what only looks like one comes alone.

        So a doubtful peak needs a sure one near it, or must return `last`, the last that counted.
        """
        returns = last is not None and self.step - last.step <= _EXCHANGE and self.player != last.player
        return self.supported or returns


def bumps(distances: np.ndarray) -> np.ndarray:
    """The training target at these distances from the nearest stroke, in steps."""
    return np.exp(-0.5 * np.square(distances / _SPREAD))


def find_peaks(strokes: np.ndarray, second_player: np.ndarray, doubtful: float, sure: float) -> list[Peak]:
    """From each step's two probabilities, `[steps]`.

    A network that is unsure of the moment spreads its bump, so confidence is the area rather than the height.
    """
    around = np.arange(-_GATHERED, _GATHERED + 1)

    def gathered(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return correlate1d(values.astype(np.float64), weights, mode="constant")

    area = gathered(strokes, np.ones(len(around)))
    height = gathered(strokes, bumps(around / 1.5))
    confidence = area / bumps(around).sum()
    highest = height == maximum_filter1d(height, 2 * _APART + 1, mode="constant")
    highest[1:] &= height[1:] > height[:-1]  # Of two equal steps, the first.
    confidence *= highest
    supported = maximum_filter1d(confidence, 2 * _EXCHANGE + 1, mode="constant") >= sure
    moment, by_second = gathered(strokes, around), gathered(strokes * second_player, np.ones(len(around)))
    return [
        Peak(
            step,
            float(moment[step] / area[step]),
            min(float(confidence[step]), 1.0),
            int(2 * by_second[step] > area[step]),
            bool(supported[step]),
        )
        for step in np.flatnonzero(confidence >= doubtful).tolist()
    ]
