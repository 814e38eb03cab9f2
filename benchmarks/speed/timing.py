"""Side-by-side timing. Each benchmark module has `comparisons(device) -> Iterator[Comparison]`."""

import math
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise

import torch

from sidespin_models.training.context import TrainContext

EPOCHS = 5


@dataclass(frozen=True)
class Timing:
    first: float
    """Seconds for the first call, with warm-up and compilation."""
    steady: float
    """Median seconds for the later calls."""


@dataclass(frozen=True)
class SpeedComparison:
    work: str
    amount: float
    unit: str
    """One call does `amount` of these."""
    timings: Mapping[str, Timing]
    """By way: `plain`, `best stock` where that differs, and `sidespin`."""
    shares: Mapping[str, float] = field(default_factory=dict)
    """For a way that is too slow to do it all, the share of `amount` that it does."""

    def rate(self, way: str) -> float:
        return self.amount * self.shares.get(way, 1) / self.timings[way].steady


def time_ways(
    ways: Mapping[str, Callable[[], object]], device: torch.device, repeats: int = 3
) -> dict[str, Timing]:
    """Call the ways in turn, so that a busy spell of the machine hits them all."""
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(1 + repeats):
        for name, way in ways.items():
            start = time.perf_counter()
            way()
            if device.type == "cuda":
                torch.cuda.synchronize(device)
            seconds[name].append(time.perf_counter() - start)
    return {name: Timing(times[0], statistics.median(times[1:])) for name, times in seconds.items()}


def time_epochs(train: Callable[[TrainContext], object], device: torch.device) -> Timing:
    """The epochs of one training, whose first two also check its fast paths."""
    ends = [time.perf_counter()]
    train(TrainContext(device, log=lambda *_: ends.append(time.perf_counter()), checkpoint_seconds=math.inf))
    seconds = [end - start for start, end in pairwise(ends)]
    return Timing(seconds[0], statistics.median(seconds[2:]))
