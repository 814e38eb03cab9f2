"""The cheap members: ridge regression from a fixed descriptor to the label.

Ridge has a closed form for what it would have answered without each competition. So every clip counts
towards a probe's calibration, where a network has only the validation clips.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from sidespin_models.interface import Features
from sidespin_models.strokes.batches import Batch, mirrored

# How far a stroke's mirror image counts as that stroke depends on the players and on where the camera stands.
_MIRROR_SHARES = (0.25, 1.0)
_PENALTIES = (0.03, 0.1, 0.3, 1.0)
_INTERCEPT_VARIANCE = 0.1
_SHARPNESS = 6.0


class Probe(nn.Module):
    weights: Tensor
    biases: Tensor

    def __init__(self, feature: str, descriptor: nn.Module, width: int, classes: int) -> None:
        super().__init__()
        self.feature = feature
        self.descriptor = descriptor
        self.classes = classes
        self.register_buffer("weights", torch.zeros(2, width, classes))
        self.register_buffer("biases", torch.zeros(classes))

    def inputs(self, features: Features) -> dict[str, Tensor]:
        return {self.feature: torch.from_numpy(features[self.feature])}

    def describe(self, batch: Batch) -> Tensor:
        """`[batch, 2, width]`: each clip as filmed, and mirrored."""
        values = batch[self.feature]
        return torch.stack([self.descriptor(values), self.descriptor(mirrored(self.feature, values))], dim=1)

    def log_probabilities(self, batch: Batch) -> Tensor:
        return _as_log_probabilities(
            self.describe(batch).flatten(1) @ self.weights.flatten(0, 1) + self.biases
        )

    def fit(self, batches: Iterable[Batch], labels: Tensor, folds: Tensor) -> Tensor:
        """Returns `[clips, labels]`: each clip's log-probabilities from a fit that never saw its fold."""
        views = torch.cat([self.describe(batch) for batch in batches])
        centre = views.mean(dim=0)
        views -= centre
        targets = functional.one_hot(labels, self.classes).double() - 1 / self.classes
        solutions = (
            solution for share in _MIRROR_SHARES for solution in _solve(views, share, targets, folds)
        )
        best = min(solutions, key=lambda solution: solution.misses.square().sum().item())
        self.weights = best.weights
        self.biases = best.biases - centre.flatten() @ best.weights.flatten(0, 1)
        return _as_log_probabilities((targets - best.misses).float())


class _Solution(NamedTuple):
    weights: Tensor
    biases: Tensor
    misses: Tensor


def _solve(views: Tensor, mirror_share: float, targets: Tensor, folds: Tensor) -> Iterator[_Solution]:
    """One solution per penalty, for each clip with that share of its mirror image added."""
    described = views[:, 0] + mirror_share * views[:, 1]
    products = (described @ described.T).double()
    variance = products.diagonal().mean().clamp(min=1e-9)
    kernel = products / variance + _INTERCEPT_VARIANCE
    for penalty in _PENALTIES:
        duals, misses = _ridge(kernel, targets, folds, penalty)
        weights = described.T @ (duals / variance).float()
        biases = _INTERCEPT_VARIANCE * duals.sum(dim=0).float()
        yield _Solution(torch.stack([weights, mirror_share * weights]), biases, misses)


def _ridge(kernel: Tensor, targets: Tensor, folds: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
    """The dual coefficients, and each clip's residual when its whole fold is left out."""
    penalised = kernel.clone()
    penalised.diagonal().add_(penalty)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(penalised))
    duals = inverse @ targets
    misses = torch.empty_like(targets)
    for fold in folds.unique():
        inside = folds == fold
        misses[inside] = torch.linalg.solve(inverse[inside][:, inside], duals[inside])
    return duals, misses


def _as_log_probabilities(scores: Tensor) -> Tensor:
    """Roughly calibrated. The blend finds the exact temperature."""
    return (_SHARPNESS * scores).log_softmax(dim=1)
