"""One batch's gradient, the same however it is split between workers and into micro-batches."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, TypeVar

import torch
from torch import Tensor, distributed, nn

from sidespin_models.errors import InfrastructureError
from sidespin_models.gpu.device import is_out_of_memory
from sidespin_models.gpu.fast_path import FastPath
from sidespin_models.training.context import TrainContext

CPU = torch.device("cpu")
BatchT = TypeVar("BatchT")


class SampleRng:
    """One seeded stream per sample of a batch. Draw all augmentation and dropout from it."""

    def __init__(self, seeds: Sequence[int]) -> None:
        self.seeds = seeds
        self._generators: dict[torch.device, list[torch.Generator]] = {}

    def rand(self, *shape: int, device: torch.device = CPU) -> Tensor:
        """Uniform in [0, 1): `[batch, *shape]`."""
        if device not in self._generators:
            self._generators[device] = [torch.Generator(device).manual_seed(seed) for seed in self.seeds]
        return torch.stack([torch.rand(shape, generator=g, device=device) for g in self._generators[device]])

    def dropout(self, values: Tensor, rate: float) -> Tensor:
        """`values` is `[batch, ...]`, with other sizes that do not depend on who is in the batch."""
        if rate == 0:
            return values
        kept = self.rand(*values.shape[1:], device=values.device) >= rate
        return values * kept / (1 - rate)


@dataclass(frozen=True)
class FastLosses(Generic[BatchT]):
    """Faster ways to an objective's losses on a GPU. One is used only if it gives the same gradients."""

    work: str
    ways: Mapping[str, Callable[[BatchT, SampleRng], Tensor]] = field(default_factory=dict)
    """By name, fastest first."""
    tolerance: float = 0.0
    """For the gradient's relative error."""
    free_memory: Callable[[], None] = lambda: None
    """Let go of what the ways keep between steps. Called when memory has run out."""


@dataclass(frozen=True)
class Objective(Generic[BatchT]):
    """What a network is to learn.

    Two workers train as one does if a sample's loss depends on no other sample (so no batch
    statistics), and all randomness comes from the `SampleRng`.
    """

    samples: int
    load: Callable[[Sequence[int], SampleRng], BatchT]
    """Read these samples. There is always at least one."""
    losses: Callable[[BatchT, SampleRng], Tensor]
    """One loss per loaded sample: `[batch]`."""
    validate: Callable[[], float] | None = None
    """The validation loss. Called on rank 0 alone, in eval mode and without gradients."""
    weights: Sequence[float] | None = None
    """How much each sample counts. Only their ratios matter."""
    prefetch: bool = False
    """Load the next batch on another thread during each step. `load` must then stay off the GPU."""
    fast: FastLosses[BatchT] = field(default_factory=partial(FastLosses, "training"))


@dataclass(frozen=True)
class Shard:
    """One worker's part of a batch. It may be empty."""

    indices: list[int]
    seeds: list[int]
    shares: list[float]
    """Each sample's part in the loss of the whole batch."""

    def __getitem__(self, part: slice) -> "Shard":
        return Shard(self.indices[part], self.seeds[part], self.shares[part])


class GradientAccumulator(Generic[BatchT]):
    """Keeps all gradients and the loss in one flat tensor, so that a step needs one exchange."""

    def __init__(
        self, parameters: Sequence[nn.Parameter], objective: Objective[BatchT], context: TrainContext
    ) -> None:
        self.objective = objective
        self.context = context
        sizes = [parameter.numel() for parameter in parameters]
        self.flat = parameters[0].new_zeros(sum(sizes) + 1)
        for parameter, part in zip(parameters, self.flat[:-1].split(sizes), strict=True):
            parameter.grad = part.as_strided(parameter.shape, parameter.stride())
        fast = objective.fast
        plain = _Backward(self.flat, objective, objective.losses)
        ways = {way: _Backward(self.flat, objective, losses) for way, losses in fast.ways.items()}
        self.backward = FastPath(fast.work, plain, ways, partial(_gradient_error, sizes), fast.tolerance)

    def accumulate(self, shards: Sequence[Shard]) -> Iterator[Tensor]:
        """For each batch in turn, fill in the parameters' gradients and yield the loss."""
        for shard, loaded in zip(shards, self._loaded(shards), strict=True):
            if shard.indices:
                self.backward(shard, loaded)
            else:
                self.flat.zero_()
            if self.context.workers > 1:
                distributed.all_reduce(self.flat, group=self.context.group)
            yield self.flat[-1].clone()

    def _loaded(self, shards: Sequence[Shard]) -> Iterator[list[tuple[BatchT, SampleRng]]]:
        """For each shard a list, which holds the whole of it if that was loaded ahead."""
        if not self.objective.prefetch:
            yield from ([] for _ in shards)
            return

        def whole(shard: Shard) -> list[tuple[BatchT, SampleRng]]:
            return [_load(self.objective, shard)] if shard.indices else []

        with ThreadPoolExecutor(1) as loader:
            coming = loader.submit(whole, shards[0])
            for shard in shards[1:]:
                ready, coming = coming, loader.submit(whole, shard)
                yield ready.result()
            yield coming.result()


class _Backward(Generic[BatchT]):
    """Sums a shard's gradient into `flat`, by one way to the losses, in micro-batches that fit."""

    def __init__(
        self, flat: Tensor, objective: Objective[BatchT], losses: Callable[[BatchT, SampleRng], Tensor]
    ) -> None:
        self.flat, self.objective, self.losses = flat, objective, losses
        self.micro_batch_size = objective.samples

    def __call__(self, shard: Shard, loaded: list[tuple[BatchT, SampleRng]]) -> Tensor:
        """What was `loaded` is used up, since its random streams move on."""
        while not self._fits(shard, loaded):
            self.objective.fast.free_memory()
            self.micro_batch_size = min(self.micro_batch_size, len(shard.indices)) // 2
            if self.micro_batch_size == 0:
                raise InfrastructureError(
                    f"{self.flat.device} ran out of memory training on a single sample. "
                    "Free the device, or choose a smaller model."
                )
        return self.flat

    def _fits(self, shard: Shard, loaded: list[tuple[BatchT, SampleRng]]) -> bool:
        self.flat.zero_()
        try:
            for start in range(0, len(shard.indices), self.micro_batch_size):
                part = shard[start : start + self.micro_batch_size]
                self._add(part, *(loaded.pop() if loaded and part == shard else _load(self.objective, part)))
        except RuntimeError as error:
            if is_out_of_memory(error):
                return False
            raise
        return True

    def _add(self, micro_batch: Shard, batch: BatchT, rng: SampleRng) -> None:
        # Layers that draw from torch's own generator at least resume exactly.
        torch.default_generator.manual_seed(micro_batch.seeds[0] + 1)
        if self.flat.is_cuda:
            torch.cuda.default_generators[self.flat.get_device()].manual_seed(micro_batch.seeds[0] + 1)
        shares = torch.tensor(micro_batch.shares, dtype=self.flat.dtype)
        loss = (self.losses(batch, rng) * shares.to(self.flat.device, non_blocking=True)).sum()
        loss.backward()
        self.flat[-1] += loss.detach()


def _load(objective: Objective[BatchT], shard: Shard) -> tuple[BatchT, SampleRng]:
    rng = SampleRng(shard.seeds)
    return objective.load(shard.indices, rng), rng


def _gradient_error(sizes: list[int], found: Tensor, expected: Tensor) -> float:
    """The relative error of the whole gradient or, if that is more, of the typical weight's parameter.

    The second shows a fault in layers whose gradients are small, which Adam would magnify. The worst
    parameter's would not do: a bias's gradient may cancel out over a batch, and leave only rounding.
    """
    errors, norms = (
        torch.stack([part.norm() for part in flat[:-1].split(sizes)]).cpu()
        for flat in (found - expected, expected)
    )
    own = (errors / (norms + 1e-12)).clamp(max=1)
    typical = (own.square() * torch.tensor(sizes) / sum(sizes)).sum().sqrt()
    return float(torch.maximum(errors.norm() / (norms.norm() + 1e-12), typical))
