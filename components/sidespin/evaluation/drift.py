"""How far features lie from those that a model was trained on."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np

T = TypeVar("T")

_MOST_FOR_REFERENCE = 600


def thinned(train: Sequence[T]) -> Sequence[T]:
    """Enough of the training samples to stand for them all."""
    return train[:: 1 + len(train) // _MOST_FOR_REFERENCE]


def distances(reference: np.ndarray, summaries: np.ndarray) -> list[float]:
    """Each summary's root-mean-square z-score against the reference. Both are `[samples, width]`."""
    varies = reference.std(axis=0) > 0
    mean, spread = reference[:, varies].mean(axis=0), reference[:, varies].std(axis=0)
    squares = ((summaries[:, varies] - mean) / spread) ** 2
    return np.sqrt(squares.sum(axis=1) / max(varies.sum(), 1)).tolist()


def pooled(sample_distances: Iterable[float]) -> float:
    """A competition's drift."""
    return float(np.sqrt(np.mean(np.square(list(sample_distances)))))
