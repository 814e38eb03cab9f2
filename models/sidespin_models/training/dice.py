"""Randomness that belongs to a sample, whichever worker or micro-batch it lands in."""

from collections.abc import Sequence

import torch
from torch import Tensor

CPU = torch.device("cpu")


class Dice:
    """One seeded stream per sample of a batch. Draw all augmentation and dropout from it."""

    def __init__(self, seeds: Sequence[int]) -> None:
        self.seeds = seeds
        self._generators: dict[torch.device, list[torch.Generator]] = {}

    def generators(self, device: torch.device = CPU) -> list[torch.Generator]:
        if device not in self._generators:
            self._generators[device] = [torch.Generator(device).manual_seed(seed) for seed in self.seeds]
        return self._generators[device]

    def rand(self, *shape: int, device: torch.device = CPU) -> Tensor:
        """Uniform in [0, 1): `[batch, *shape]`."""
        return torch.stack([torch.rand(shape, generator=g, device=device) for g in self.generators(device)])

    def dropout(self, values: Tensor, rate: float) -> Tensor:
        """`values` is `[batch, ...]`, with other sizes that do not depend on who is in the batch."""
        if rate == 0:
            return values
        kept = self.rand(*values.shape[1:], device=values.device) >= rate
        return values * kept / (1 - rate)
