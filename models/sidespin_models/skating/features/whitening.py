"""Steps as both models read them: with the strongest patterns weakened, and with their changes."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sidespin_models.skating.features.dataset import RoutineDataset, Standardiser

CHANGE_LAGS = (3, 8)
"""In steps: about four seconds, which a jump takes, and ten, which a spin takes."""
WAVES = 3
_MOST_ROUTINES = 200


class Whitened(NamedTuple):
    steps: Tensor
    """`[steps, width]`: standardised."""
    turned: Tensor
    """`[steps, axes]`: those along the axes."""
    softened: Tensor
    """`[steps, width]`: half way to white, so that a pattern counts by the root of its variance."""


class Whitening(nn.Module):
    axes: Tensor
    """`[width, axes]`: the directions in which steps vary most within a routine, the strongest first."""
    spread: Tensor
    """`[axes]`: the deviation along each."""

    def __init__(self, width: int, axes: int) -> None:
        super().__init__()
        self.video = Standardiser(width)
        self.register_buffer("axes", torch.eye(width, min(axes, width)))
        self.register_buffer("spread", torch.ones(min(axes, width)))

    def measure(self, dataset: RoutineDataset) -> None:
        routines = [dataset[row].steps() for row in dataset.spread_rows(_MOST_ROUTINES)]
        self.video.measure(routines)
        centred = torch.cat(routines)
        for steps in centred.split([len(steps) for steps in routines]):
            steps.sub_(steps.mean(0)).div_(self.video.deviation.cpu())
        # NumPy computes only half of a symmetric product.
        covariance = torch.from_numpy(centred.numpy().T @ centred.numpy()).double() / len(centred)
        covariance.diagonal().add_(0.1)  # Beforehand, as dead channels would keep it from converging.
        variances, axes = torch.linalg.eigh(covariance)
        self.axes.copy_(axes.flip(1)[:, : len(self.spread)])
        self.spread.copy_(variances.flip(0)[: len(self.spread)].sqrt())

    def whiten(self, steps: Tensor) -> Whitened:
        """From `[steps, width]`."""
        steps = self.video(steps.to(self.axes))
        turned = steps @ self.axes
        if len(self.spread) == len(self.axes):
            return Whitened(steps, turned, turned / self.spread.sqrt())
        # Past the axes the variances hardly differ, so the rest is left as it is, for a quarter of the work.
        shrunk = turned * ((self.spread[-1] / self.spread).sqrt() - 1)
        return Whitened(steps, turned, torch.addmm(steps, shrunk, self.axes.T))


def change(steps: Tensor, lag: int, first: Tensor | int, last: Tensor | int) -> Tensor:
    """How `[steps, width]` move in `lag` steps, within each one's routine from row `first` to `last`."""
    before = (torch.arange(len(steps), device=steps.device) - lag // 2).clamp(min=first)
    return steps.index_select(0, (before + lag).clamp(max=last)).sub_(steps.index_select(0, before))


def root_change(steps: Tensor, lag: int, first: Tensor | int, last: Tensor | int) -> Tensor:
    """The square root of the size of that `change`."""
    # MKL's own square root takes three times as long where some values are zero.
    return change(steps, lag, first, last).abs_().rsqrt_().reciprocal_()


def waves(times: Tensor) -> Tensor:
    """The slowest cosines over a routine: `[steps, WAVES]`, from times between 0 and 1."""
    return (math.pi * times[:, None] * torch.arange(1, WAVES + 1, device=times.device)).cos()
