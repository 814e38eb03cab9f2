"""Finds one performance that is stored twice, even re-encoded or cut a little differently.

Averaged features cannot tell: routines of one event share the rink and the cameras. What a
performance alone has is how its features move about their mean, so that is compared, at every lag.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch.nn.utils.rnn import pad_sequence

from sidespin_models.interface import Features
from sidespin_models.training.dataset import FeatureDataset

SKETCH_WIDTH = 32
SKETCH_ERROR = 0.12
"""A sketch's correlation is taken to be no further than this below the true one."""
BLOCK = 32
OVERLAP = 0.6
"""The share of the longer sequence that two must have in common."""


def find_near_duplicates(
    held_out: Sequence[Path],
    others: Sequence[Path],
    sequence: Callable[[Features], np.ndarray],
    threshold: float,
    detail_threshold: float | None = None,
) -> list[tuple[int, int]]:
    """Index pairs whose `correlation` reaches the threshold.

    `sequence` turns a file's features into `[steps, width]`, at one pace and width for all files.
    Short sequences can rise and fall together by chance; with a `detail_threshold`, their `detail`
    must correlate too.
    """
    if not held_out or not others:
        return []
    left = FeatureDataset(held_out, lambda features: movement(sequence(features)))
    right = FeatureDataset(others, lambda features: movement(sequence(features)), memory=0)

    def confirmed(first: Tensor, second: Tensor) -> bool:
        if correlation(first, second) < threshold:
            return False
        if not detail_threshold or first.equal(second):  # A held-out file is among the others too.
            return True
        return correlation(detail(first), detail(second)) >= detail_threshold

    candidates = _candidates(_sketches(left), _sketches(right), threshold - SKETCH_ERROR)
    return sorted((i, j) for i, j in candidates if confirmed(left[i], right[j]))


def movement(sequence: np.ndarray) -> Tensor:
    """Each step's direction from the mean: `[steps, width]`. Where nothing moves, it is zero."""
    steps = torch.tensor(sequence, dtype=torch.float32)
    steps = steps - steps[0]  # Makes a still picture exactly zero, which rounding in the mean would not.
    return normalize(steps - steps.mean(0), dim=1)


def detail(steps: Tensor) -> Tensor:
    """A movement with its strongest patterns toned down, so that the finer ones count."""
    variances, patterns = torch.linalg.eigh(steps @ steps.T)
    strengths = variances.clamp(min=1e-6).sqrt()
    return normalize(patterns / (strengths + strengths.median()).sqrt() @ patterns.T @ steps, dim=1)


def correlation(first: Tensor, second: Tensor) -> float:
    """The mean cosine of two movements at their best lag, among lags that share enough."""
    lags = (torch.arange(len(first))[:, None] - torch.arange(len(second)) + len(second) - 1).flatten()
    shared = lags.bincount()
    means = lags.bincount((first @ second.T).flatten()) / shared
    return means.where(shared >= OVERLAP * max(len(first), len(second)), 0).max().item()


@functools.cache
def _projection(width: int) -> Tensor:
    random = torch.randn(width, SKETCH_WIDTH, generator=torch.Generator().manual_seed(0))
    return torch.linalg.qr(random).Q


def _sketches(dataset: FeatureDataset[Tensor]) -> list[Tensor]:
    """Random projections, which keep cosines roughly and are small enough to hold all at once."""
    return [normalize(steps @ _projection(steps.shape[1]), dim=1) for steps in dataset]


def _spectra(sketches: Sequence[Tensor], size: int) -> Tensor:
    """`[frequencies, sketches, width]`."""
    padded = pad_sequence(list(sketches), batch_first=True).mT.contiguous()
    return torch.fft.rfft(padded, size).permute(2, 0, 1).contiguous()


def _candidates(left: list[Tensor], right: list[Tensor], threshold: float) -> Iterator[tuple[int, int]]:
    """Correlate all pairs of sketches at all lags at once, by Fourier transform."""
    left_lengths = torch.tensor([len(sketch) for sketch in left])[:, None]
    right_lengths = torch.tensor([len(sketch) for sketch in right])
    left_spectra = functools.lru_cache(1)(functools.partial(_spectra, left))
    for columns in right_lengths.argsort().split(BLOCK):
        lengths = right_lengths[columns]
        longer = torch.maximum(left_lengths, lengths)
        # Only lags that share too little to count wrap around.
        size = scipy.fft.next_fast_len(math.ceil((2 - OVERLAP) * int(longer.max())), real=True)
        block = _spectra([right[column] for column in columns.tolist()], size)
        products = left_spectra(size) @ block.mH.resolve_conj()
        sums, places = torch.fft.irfft(products.permute(1, 2, 0), size).max(-1)
        lags = places.where(2 * places < size, places - size)
        shared = torch.minimum(left_lengths, lengths + lags) - lags.clamp(min=0)
        rows, found = torch.where(sums / torch.maximum(shared, OVERLAP * longer) >= threshold)
        yield from zip(rows.tolist(), columns[found].tolist(), strict=True)
