"""How much of a score each part gives, and what that does to the errors.

Errors are `[routines, 2]`, of TES and PCS, and NaN where a part had learnt the routine.
"""

from collections.abc import Sequence

import numpy as np

FEWEST_ERRORS = 4
_PRIOR_DEVIATION = 0.2
"""The Mixers' share is expected within about this much of none, until held-out errors show otherwise."""
_LEAST_SHARE = 0.01
"""With less, the Mixers would double the time of an answer, to move it by hundredths of a point."""
_WITHIN_COMPETITION = 0.3
"""The correlation of one competition's errors, by which a large one counts as a few routines."""


def ridge_share(ridge: np.ndarray, mixer: np.ndarray, competitions: Sequence[str]) -> float:
    """The share with the least squared error, shrunk towards 1 as far as that could be chance."""
    both = np.isfinite(ridge + mixer).all(axis=1)
    if both.sum() < FEWEST_ERRORS:
        return 1.0
    _, competition, sizes = np.unique(np.array(competitions)[both], return_inverse=True, return_counts=True)
    weights = 1 / (1 + _WITHIN_COMPETITION * (sizes[competition] - 1))
    ridge, mixer = ridge[both], mixer[both]
    gap = ridge - mixer

    def total(products: np.ndarray) -> float:
        return float(weights @ products.mean(axis=1))

    best = np.clip(total(ridge * gap) / (total(gap**2) + 1e-9), 0, 1)
    # One routine's worth of the ridge's error is added, as a few errors may all be small by luck.
    noise = (total((ridge - best * gap) ** 2) + np.mean(ridge**2)) / weights.sum()
    mixers = total(ridge * gap) / (total(gap**2) + noise / _PRIOR_DEVIATION**2 + 1e-9)
    return 1.0 if mixers < _LEAST_SHARE else float(1 - min(mixers, 1))


def blended_errors(ridge: np.ndarray, mixer: np.ndarray, ridge_share: float) -> np.ndarray:
    """The Mixers have few held-out errors. So the ridge's are kept, and scaled as blending scales them."""
    blended = ridge_share * ridge + (1 - ridge_share) * mixer
    both = np.isfinite(blended).all(axis=1)
    if both.sum() < FEWEST_ERRORS:
        return ridge
    return ridge * np.linalg.norm(blended[both], axis=0) / (np.linalg.norm(ridge[both], axis=0) + 1e-9)
