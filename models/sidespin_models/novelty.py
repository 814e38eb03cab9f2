"""Tells input that is unlike the training data, from a few statistics of each sample's features.

The usual range of each statistic is measured on competitions that the principal components were not
computed from. It is therefore the range for a new venue, not for the training data themselves.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from sidespin_models.input_checks import Concern
from sidespin_models.interface import Example

FILE = "novelty.safetensors"
COMPONENTS = 128
_FOLDS = 5
_FEWEST_SAMPLES = 10
_MOST_SAMPLES, _MOST_STEPS = 1000, 8000
_STEPS_TO_JUDGE_ORDER = 20
_USUAL = (0.02, 0.5, 0.98)
"""The quantiles that are kept. The extremes are not, as training data may hold junk of their own."""

# A statistic is unusual, and then refused, at these multiples of the usual range's end.
_UNUSUAL, _FOREIGN, _FOREIGN_IF_SUSPECT = 1.25, 2.5, 2.0
_OTHER_SCALE, _OTHER_MOVEMENT = 1.4, 2.5
_DISORDERED, _TOO_JUMPY_TO_TELL = 1.5, 0.9
# Data from one venue have so narrow a range that a second venue lies far outside it. So foreign input must
# also be far in terms of the training data's own variance, which is about 1.
_FAR_UNEXPLAINED, _FAR_DISTANCE = 0.5, 5.0


class _Statistics(NamedTuple):
    unexplained: float
    """What the principal components leave of the steps."""
    distance: float
    """How far the steps lie from the mean along the components."""
    movement: float
    """The part of `unexplained` that varies in time. A venue adds mostly to the other part."""
    scale: float
    disorder: float
    """How much a step differs from the next, beside any other: 1 if their order is random."""


@dataclass(frozen=True)
class _Moments:
    count: int
    mean: Tensor
    scatter: Tensor
    """`[width, width]`: the sum of the centred steps' outer products."""

    @classmethod
    def of(cls, steps: Tensor) -> Self:
        centred = steps - steps.mean(0)
        return cls(len(steps), steps.mean(0), centred.T @ centred)


@dataclass(frozen=True)
class _Subspace:
    """The principal components of standardised steps."""

    mean: Tensor
    """`[width]`."""
    deviation: Tensor
    """`[width]`."""
    axes: Tensor
    """`[width, components]`."""
    variances: Tensor
    """`[components]`."""

    @classmethod
    def fit(cls, parts: Sequence[_Moments]) -> Self:
        """To the steps of all these parts together."""
        from scipy.linalg import eigh  # PyTorch's would compute every component.
        from threadpoolctl import threadpool_limits

        count = sum(part.count for part in parts)
        mean = torch.stack([part.count * part.mean for part in parts]).sum(0) / count
        offsets = torch.stack([part.count**0.5 * (part.mean - mean) for part in parts])
        covariance = sum((part.scatter for part in parts), offsets.T @ offsets) / count
        variance = covariance.diagonal()
        deviation = (variance + 0.1 * variance.mean() + 1e-12).sqrt()
        covariance = covariance / deviation / deviation[:, None]
        kept = max(1, min(COMPONENTS, len(mean) // 2, count // 4))
        with threadpool_limits(1, "blas"):  # Its threads would go on spinning beside PyTorch's.
            strongest = eigh(covariance.cpu().numpy(), subset_by_index=[len(mean) - kept, len(mean) - 1])
        variances, axes = map(mean.new_tensor, strongest)
        return cls(mean, deviation, axes.contiguous(), variances.clamp(min=1e-6))

    def statistics(self, steps: Tensor) -> Tensor:
        """Of one sample, `[5]`, in the order of `_Statistics`."""
        standardised = (steps - self.mean) / self.deviation
        along = standardised @ self.axes
        rest = standardised - along @ self.axes.T
        distance = (along.square() / self.variances).mean()
        scale = steps.square().mean().sqrt()
        disorder = _disorder(standardised)
        return torch.stack(
            [rest.square().mean(), distance, (rest - rest.mean(0)).square().mean(), scale, disorder]
        )


@dataclass(frozen=True)
class NoveltyDetector:
    subspace: _Subspace
    usual: Tensor
    """`[3, statistics]`: low, median and high on held-out competitions."""

    @classmethod
    def fit(cls, examples: Sequence[Example], steps_of: Callable[[int], Tensor]) -> Self | None:
        """`steps_of` gives an example's `[steps, width]` by its index. None if there are too few to tell."""
        if len(examples) < _FEWEST_SAMPLES:
            return None
        rows = _evenly(len(examples), _MOST_SAMPLES).tolist()
        competitions = sorted({examples[row].competition for row in rows})
        folds = [
            (competitions.index(examples[row].competition) if len(competitions) > 1 else place) % _FOLDS
            for place, row in enumerate(rows)
        ]
        kept = [steps[_evenly(len(steps), _MOST_STEPS // len(rows))] for steps in map(steps_of, rows)]
        parts = {
            fold: _Moments.of(
                torch.cat([steps for steps, its in zip(kept, folds, strict=True) if its == fold])
            )
            for fold in set(folds)
        }
        held_out = []
        for fold in parts:
            others = _Subspace.fit([part for its, part in parts.items() if its != fold])
            held_out += [
                others.statistics(steps_of(row)) for row, its in zip(rows, folds, strict=True) if its == fold
            ]
        return cls(
            _Subspace.fit(list(parts.values())),
            torch.stack(held_out).nanquantile(torch.tensor(_USUAL), dim=0),
        )

    def save(self, folder: Path) -> None:
        save_file(vars(self.subspace) | {"usual": self.usual.contiguous()}, folder / FILE)

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        """None for a fit that has none, as those of 0.1.0."""
        if not (folder / FILE).exists():
            return None
        tensors = load_file(folder / FILE)
        usual = tensors.pop("usual")
        return cls(_Subspace(**tensors), usual)

    def disorder(self, steps: Tensor) -> float:
        """0 for `[steps, width]` that follow each other as in training, rising to 1 for a random order."""
        usual = _UNUSUAL * _Statistics(*self.usual[-1].tolist()).disorder
        if not usual < _TOO_JUMPY_TO_TELL:
            return 0.0
        found = _disorder(steps / self.subspace.deviation)
        return float(((found - usual) / (1 - usual)).nan_to_num().clamp(0, 1))

    def concerns(self, steps: Tensor, *, precomputed: bool = False, suspect: bool = False) -> list[Concern]:
        """For one sample's `[steps, width]`.

        Only `precomputed` features can be on another scale. A sample that is `suspect` for some other
        reason is refused sooner.
        """
        found = _Statistics(*self.subspace.statistics(steps).tolist())
        low, _, high = (_Statistics(*row) for row in self.usual.clamp(min=1e-12).tolist())
        strangeness = max(found.unexplained / high.unexplained, found.distance / high.distance)
        if precomputed and not (
            low.scale / _OTHER_SCALE <= found.scale <= high.scale * _OTHER_SCALE
            and low.movement / _OTHER_MOVEMENT <= found.movement <= high.movement * _OTHER_MOVEMENT
        ):
            message = (
                "The features are on another scale, or of another kind, than those in training. "
                "Make them in the same way."
            )
            return [Concern(message=message)]
        if (
            found.unexplained > max(_FOREIGN * high.unexplained, _FAR_UNEXPLAINED)
            or found.distance > max(_FOREIGN * high.distance, _FAR_DISTANCE)
            or (suspect and strangeness > _FOREIGN_IF_SUSPECT)
        ):
            return [Concern(message="It is unlike anything in training. Check that it shows this sport.")]
        if found.disorder > _DISORDERED * high.disorder:
            return [Concern(message="Its moments do not follow from each other, as if shuffled or noise.")]
        if strangeness > _UNUSUAL:
            message = "It looks unusual beside the training data, as a new venue may. Trust the answer less."
            return [Concern(message=message, refuses=False)]
        return []


def _disorder(standardised: Tensor) -> Tensor:
    if len(standardised) < _STEPS_TO_JUDGE_ORDER:
        return standardised.new_tensor(torch.nan)
    variance = (standardised - standardised.mean(0)).square().sum() / (len(standardised) - 1)
    return standardised.diff(dim=0).square().sum(1).mean() / (2 * variance + 1e-12)


def _evenly(count: int, most: int) -> Tensor:
    """Up to `most` of the indices below `count`."""
    return torch.linspace(0, count - 1, min(count, most)).round().long()
