"""The linear probes: ridge regression to the label from a fixed-length descriptor, which needs no training.

Ridge has a closed form for what it would have predicted without each competition. So every clip counts
towards a probe's calibration, where a network has only the validation clips.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from sidespin_models.interface import Features
from sidespin_models.strokes.features import skeleton
from sidespin_models.strokes.features.augmentation import ClipBatch, mirrored
from sidespin_models.strokes.features.movement import PoseSignals

_DILATIONS = (1, 2, 4)
_TAPS, _SIGNALS_PER_FILTER = 5, 3
_VENUE_SHARE = 0.7
# How far a stroke's mirror image counts as that stroke depends on the players and on where the camera stands.
# A lower share would suit right-handers a little better, and fail the first left-hander.
_MIRROR_SHARES = (0.5, 1.0)
_PENALTIES = (0.03, 0.1, 0.3, 1.0)
_INTERCEPT_VARIANCE = 0.1
_SHARPNESS = 6.0


class PoseDescriptor(PoseSignals):
    """How often, and when, each of many random filters fires on the joints' movement, after ROCKET.

    A filter looks at three signals over five moments. It is the same from either side of the court.
    """

    filters: Tensor
    thresholds: Tensor

    def __init__(self, filters: int, seed: int) -> None:
        super().__init__()
        random = torch.Generator().manual_seed(seed)
        shape = (len(_DILATIONS), filters, self.count)
        used = torch.rand(*shape, 1, generator=random).argsort(dim=2) < _SIGNALS_PER_FILTER
        taps = torch.randn(*shape, _TAPS, generator=random) * used
        self.register_buffer("filters", (taps / taps.norm(dim=(2, 3), keepdim=True)).half())
        self.register_buffer("thresholds", 0.8 * torch.randn(*shape[:2], generator=random))

    def forward(self, poses: Tensor) -> Tensor:
        """`[batch, frames, 17, 2]` to `[batch, width]`."""
        return self._describe(poses) + self._describe(skeleton.from_opposite_side(poses))

    def _describe(self, poses: Tensor) -> Tensor:
        signals = self.signals(poses)
        pooled = []
        for filters, thresholds, dilation in zip(self.filters, self.thresholds, _DILATIONS, strict=True):
            padded = functional.pad(signals, (_TAPS // 2 * dilation,) * 2, mode="replicate")
            responses = functional.conv1d(padded, filters.float(), -thresholds, dilation=dilation)
            firing = torch.sigmoid(4 * responses).mT
            pooled += [_phases(firing, 3).flatten(1), firing.amax(dim=1)]
        return torch.cat(pooled, dim=1)


class RegionDescriptor(nn.Module):
    """The frozen encoder's view of some regions in each phase of the stroke, and how much that varies."""

    def forward(self, regions: Tensor) -> Tensor:
        """`[batch, frames, 2, regions, width]` to `[batch, width']`, for the clip as filmed."""
        frames = without_venue(regions[:, :, 0], time_axis=1).flatten(2)
        return torch.cat([_phases(frames, 6).flatten(1), frames.std(dim=1)], dim=1)


def without_venue(regions: Tensor, time_axis: int) -> Tensor:
    """Take away most of what stays the same throughout a clip: the court, the light and the clothes."""
    regions = regions.float()
    return regions - _VENUE_SHARE * regions.mean(dim=time_axis, keepdim=True)


def _phases(values: Tensor, count: int) -> Tensor:
    """Means over overlapping parts of the time: `[batch, frames, width]` to `[batch, count, width]`."""
    frames = values.shape[1]
    moments = (torch.arange(frames, device=values.device) + 0.5) * count / frames
    middles = torch.arange(count, device=values.device)[:, None] + 0.5
    return (-(((moments - middles) / 0.6) ** 2) / 2).softmax(dim=1) @ values


class LinearProbe(nn.Module):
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

    def describe(self, batch: ClipBatch) -> Tensor:
        """`[batch, 2, width]`: each clip as filmed, and mirrored."""
        values = batch[self.feature]
        return torch.stack([self.descriptor(values), self.descriptor(mirrored(self.feature, values))], dim=1)

    def log_probabilities(self, batch: ClipBatch) -> Tensor:
        return _as_log_probabilities(
            self.describe(batch).flatten(1) @ self.weights.flatten(0, 1) + self.biases
        )

    def fit(self, batches: Iterable[ClipBatch], labels: Tensor, folds: Tensor, shares: Tensor) -> Tensor:
        """Returns `[clips, labels]`: each clip's log-probabilities from a fit that never saw its fold.

        `shares` says how much each clip counts.
        """
        views = torch.cat([self.describe(batch) for batch in batches])
        centre = views.mean(dim=0)
        views -= centre
        targets = functional.one_hot(labels, self.classes).double() - 1 / self.classes
        solutions = (
            solution
            for mirror in _MIRROR_SHARES
            for solution in _solve(views, mirror, targets, folds, shares)
        )
        best = min(
            solutions, key=lambda solution: (shares[:, None] * solution.residuals.square()).sum().item()
        )
        self.weights = best.weights
        self.biases = best.biases - centre.flatten() @ best.weights.flatten(0, 1)
        return _as_log_probabilities((targets - best.residuals).float())


class _Solution(NamedTuple):
    weights: Tensor
    biases: Tensor
    residuals: Tensor


def _solve(
    views: Tensor, mirror_share: float, targets: Tensor, folds: Tensor, shares: Tensor
) -> Iterator[_Solution]:
    """One solution per penalty, for each clip with that share of its mirror image added."""
    described = views[:, 0] + mirror_share * views[:, 1]
    products = (described @ described.T).double()
    variance = products.diagonal().mean().clamp(min=1e-9)
    kernel = products / variance + _INTERCEPT_VARIANCE
    for penalty in _PENALTIES:
        duals, residuals = _ridge(kernel, targets, folds, penalty / shares)
        weights = described.T @ (duals / variance).float()
        biases = _INTERCEPT_VARIANCE * duals.sum(dim=0).float()
        yield _Solution(torch.stack([weights, mirror_share * weights]), biases, residuals)


def _ridge(kernel: Tensor, targets: Tensor, folds: Tensor, penalties: Tensor) -> tuple[Tensor, Tensor]:
    """The dual coefficients, and each clip's residual when its whole fold is left out."""
    penalised = kernel.clone()
    penalised.diagonal().add_(penalties)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(penalised))
    duals = inverse @ targets
    residuals = torch.empty_like(targets)
    for fold in folds.unique():
        inside = folds == fold
        residuals[inside] = torch.linalg.solve(inverse[inside][:, inside], duals[inside])
    return duals, residuals


def _as_log_probabilities(scores: Tensor) -> Tensor:
    """Roughly calibrated. The pooling finds the exact temperature."""
    return (_SHARPNESS * scores).log_softmax(dim=1)
