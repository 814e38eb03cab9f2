"""Side-by-side timing. Each benchmark module has `comparisons(device) -> Iterator[Comparison]`."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch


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
