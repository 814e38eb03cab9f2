"""Solves a ridge regression with very many statistics, in time and memory that are linear in the samples."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

MAX_STRETCH = 1.2
LEAST_HISTORY = 0.25
"""The share of the samples that must precede a competition for its errors to speak for the whole fit."""
CHUNK = 256
_SMALLEST_EIGENVALUE = 1e-4


class Landmarks:
    """An orthonormal basis of the space that some samples' statistics span (Nyström's method).

    A regression on the coordinates in it is exact if all samples are landmarks.
    """

    def __init__(self, statistics: Tensor) -> None:
        """From `[landmarks, statistics]`."""
        self.statistics = statistics
        values, vectors = torch.linalg.eigh((statistics @ statistics.T).double())
        kept = values > _SMALLEST_EIGENVALUE
        self.to_basis = (vectors[:, kept] / values[kept].sqrt()).float()
        self.coordinates = (vectors[:, kept] * values[kept].sqrt()).float()
        """The landmarks' own: `[landmarks, rank]`."""

    def project(self, statistics: Tensor) -> tuple[Tensor, Tensor]:
        """The coordinates of other samples, `[samples, rank]`, and the squared length that those miss."""
        coordinates = statistics @ self.statistics.T @ self.to_basis
        return coordinates, (statistics.square().sum(1) - coordinates.square().sum(1)).clamp(min=0)

    def coefficients(self, weights: Tensor) -> Tensor:
        """From `[rank, scores]` to `[statistics, scores]`."""
        return self.statistics.T @ (self.to_basis @ weights)


@dataclass(frozen=True)
class Solution:
    weights: Tensor
    """`[columns, scores]`."""
    forecasts: Tensor
    """`[samples, scores]`: each as predicted from the competitions before its own. NaN for the first."""


def solve(design: Tensor, scores: Tensor, noise: Tensor, competitions: Iterable[Tensor]) -> Solution:
    """Regress all of the centred `scores`, `[samples, scores]`, on `design`, `[samples, columns]`.

    `noise` is each sample's penalty, and `competitions` are their rows, in date order. They are learnt one
    after the other, as by a Kalman filter, so one pass gives every forecast as well as the weights.
    """
    covariance = torch.eye(design.shape[1], dtype=torch.float64)
    weights = covariance.new_zeros(design.shape[1], scores.shape[1])
    scores, noise, learnt = scores.double(), noise.double(), 0
    forecasts = torch.full_like(scores, torch.nan)
    for competition in competitions:
        if learnt >= LEAST_HISTORY * len(scores):
            forecasts[competition] = (design[competition] @ weights.float()).double()
        for rows in competition.split(CHUNK):
            block = design[rows].double()
            shared = block @ covariance
            factor = torch.linalg.cholesky(shared @ block.T + noise[rows].diag())
            gain = torch.linalg.solve_triangular(factor, shared, upper=False)
            weights += gain.T @ torch.linalg.solve_triangular(
                factor, scores[rows] - block @ weights, upper=False
            )
            covariance.addmm_(gain.T, gain, alpha=-1)
        learnt += len(competition)

    # The penalty shrinks answers towards the mean. Leaving one sample out shows how far to stretch them back.
    rows = torch.arange(0, len(scores), max(1, len(scores) // (2 * CHUNK)))
    block, truth = design[rows].double(), scores[rows]
    leverage = ((block @ covariance) * block).sum(1) / noise[rows]
    left_out = truth - (truth - block @ weights) / (1 - leverage[:, None])
    stretch = ((left_out * truth).sum(0) / (left_out.square().sum(0) + 1e-9)).clamp(1, MAX_STRETCH)
    return Solution((weights * stretch).float(), (forecasts * stretch).float())
