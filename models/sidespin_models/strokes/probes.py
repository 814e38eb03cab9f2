"""The cheap members: ridge regression from a fixed descriptor to the label.

Ridge has a closed form for what it would have answered without each competition. So every clip counts
towards a probe's calibration, where a network has only the validation clips.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional

from sidespin_models.contract import Features
from sidespin_models.strokes.batches import Batch, mirrored

_MIRROR_SHARE = 0.5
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
        self.register_buffer("weights", torch.zeros(width, classes))
        self.register_buffer("biases", torch.zeros(classes))

    def inputs(self, features: Features) -> dict[str, Tensor]:
        return {self.feature: torch.from_numpy(features[self.feature])}

    def describe(self, batch: Batch) -> Tensor:
        """Part of the mirror image is added, so a left-hander is recognised but not taken for the rule."""
        values = batch[self.feature]
        return self.descriptor(values) + _MIRROR_SHARE * self.descriptor(mirrored(self.feature, values))

    def log_probabilities(self, batch: Batch) -> Tensor:
        return _as_log_probabilities(self.describe(batch) @ self.weights + self.biases)

    def fit(self, batches: Iterable[Batch], labels: Tensor, folds: Tensor) -> Tensor:
        """Returns `[clips, labels]`: each clip's log-probabilities from a fit that never saw its fold."""
        described = torch.cat([self.describe(batch) for batch in batches])
        centre = described.mean(dim=0)
        described -= centre
        products = (described @ described.T).double()
        variance = products.diagonal().mean().clamp(min=1e-9)
        kernel = products / variance + _INTERCEPT_VARIANCE
        targets = functional.one_hot(labels, self.classes).double() - 1 / self.classes

        solutions = (_ridge(kernel, targets, folds, penalty) for penalty in _PENALTIES)
        duals, misses = min(solutions, key=lambda solution: solution[1].square().sum().item())
        self.weights = described.T @ (duals / variance).float()
        self.biases = _INTERCEPT_VARIANCE * duals.sum(dim=0).float() - centre @ self.weights
        return _as_log_probabilities((targets - misses).float())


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
