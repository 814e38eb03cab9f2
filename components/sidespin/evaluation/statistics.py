"""Bounds and tests over competitions.

Samples of one competition share judges, cameras and ice, so a competition is what counts as one observation.
"""

from collections.abc import Sequence

import numpy as np
import scipy  # It imports `special`, which is slow, only when that is used.


def competition_means(values: np.ndarray, competitions: Sequence[str]) -> np.ndarray:
    _, index = np.unique(competitions, return_inverse=True)
    return np.bincount(index, weights=values) / np.bincount(index)


def t_bounds(means: np.ndarray, confidence: float) -> tuple[float, float]:
    """The lower and the upper one-sided bound on the expected mean. Needs two competitions."""
    reach = scipy.special.stdtrit(len(means) - 1, confidence) * _standard_error(means)
    return float(means.mean() - reach), float(means.mean() + reach)


def p_above_zero(means: np.ndarray) -> float:
    """The one-sided p-value against an expected mean of zero or less. Needs two competitions."""
    error = _standard_error(means)
    if error == 0:
        return float(means.mean() <= 0)
    return float(scipy.special.stdtr(len(means) - 1, -means.mean() / error))


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Adjust p-values so that the chance of any false alarm among them stays at the level tested."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1.0)


def robust_deviation(values: Sequence[float]) -> float:
    """The standard deviation as the median absolute deviation gives it, which one outlier cannot raise."""
    return float(np.median(np.abs(np.array(values) - np.median(values))) / scipy.special.ndtri(0.75))


def _standard_error(means: np.ndarray) -> float:
    return float(means.std(ddof=1) / np.sqrt(len(means)))
