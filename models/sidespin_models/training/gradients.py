"""One batch's gradient, the same however it is split between workers and into micro-batches."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Generic, TypeVar

import torch
from torch import Tensor, distributed, nn

from sidespin_models.errors import InfrastructureError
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
        self.micro_batch_size = objective.samples
        sizes = [parameter.numel() for parameter in parameters]
        self.flat = parameters[0].new_zeros(sum(sizes) + 1)
        for parameter, part in zip(parameters, self.flat[:-1].split(sizes), strict=True):
            parameter.grad = part.as_strided(parameter.shape, parameter.stride())

    def accumulate(self, shards: Sequence[Shard]) -> Iterator[Tensor]:
        """For each batch in turn, fill in the parameters' gradients and yield the loss."""
        for shard, loaded in zip(shards, self._loaded(shards), strict=True):
            while not self._fits(shard, loaded if len(shard.indices) <= self.micro_batch_size else None):
                pass
            if self.context.workers > 1:
                distributed.all_reduce(self.flat, group=self.context.group)
            yield self.flat[-1].clone()

    def _load(self, shard: Shard) -> tuple[BatchT, SampleRng]:
        rng = SampleRng(shard.seeds)
        return self.objective.load(shard.indices, rng), rng

    def _loaded(self, shards: Sequence[Shard]) -> Iterator[tuple[BatchT, SampleRng] | None]:
        """Each whole shard, loaded ahead; None for one that is loaded in micro-batches."""
        if not self.objective.prefetch:
            yield from [None] * len(shards)
            return

        def whole(shard: Shard) -> tuple[BatchT, SampleRng] | None:
            return self._load(shard) if 0 < len(shard.indices) <= self.micro_batch_size else None

        with ThreadPoolExecutor(1) as loader:
            coming = loader.submit(whole, shards[0])
            for shard in shards[1:]:
                ready, coming = coming, loader.submit(whole, shard)
                yield ready.result()
            yield coming.result()

    def _fits(self, shard: Shard, loaded: tuple[BatchT, SampleRng] | None = None) -> bool:
        """Sum the gradient over the shard's micro-batches. If memory runs out, halve them and say no."""
        self.flat.zero_()
        try:
            for start in range(0, len(shard.indices), self.micro_batch_size):
                self._add(shard[start : start + self.micro_batch_size], loaded)
        except torch.OutOfMemoryError as error:
            self.micro_batch_size = min(self.micro_batch_size, len(shard.indices)) // 2
            if self.micro_batch_size == 0:
                raise InfrastructureError(
                    f"{self.context.device} ran out of memory training on a single sample. "
                    "Free the device, or choose a smaller model."
                ) from error
            return False
        return True

    def _add(self, micro_batch: Shard, loaded: tuple[BatchT, SampleRng] | None) -> None:
        # Layers that draw from torch's own generator at least resume exactly.
        torch.default_generator.manual_seed(micro_batch.seeds[0] + 1)
        if self.flat.is_cuda:
            torch.cuda.default_generators[self.flat.get_device()].manual_seed(micro_batch.seeds[0] + 1)
        shares = self.flat.new_tensor(micro_batch.shares)
        loss = (self.objective.losses(*(loaded or self._load(micro_batch))) * shares).sum()
        loss.backward()
        self.flat[-1] += loss.detach()
