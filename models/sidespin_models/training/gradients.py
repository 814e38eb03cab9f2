"""One batch's gradient, shared between workers and cut into as many pieces as memory demands."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Generic, TypeVar

import torch
from torch import Tensor, distributed, nn

from sidespin_models.errors import InfrastructureError
from sidespin_models.training.context import TrainContext
from sidespin_models.training.dice import Dice

Batch = TypeVar("Batch")


@dataclass(frozen=True)
class Task(Generic[Batch]):
    """What a network is to learn.

    Two workers train as one does if a sample's loss depends on no other sample (so no batch
    statistics), and all randomness comes from the dice.
    """

    samples: int
    load: Callable[[Sequence[int], Dice], Batch]
    """Read these samples. There is always at least one."""
    losses: Callable[[Batch, Dice], Tensor]
    """One loss per loaded sample: `[batch]`."""
    validate: Callable[[], float] | None = None
    """The validation loss. Called on the leader alone, in eval mode and without gradients."""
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


class Gradients(Generic[Batch]):
    """Keeps all gradients and the loss in one flat tensor, so that a step needs one exchange."""

    def __init__(self, parameters: Sequence[nn.Parameter], task: Task[Batch], session: TrainContext) -> None:
        self.task = task
        self.session = session
        self.piece = task.samples
        sizes = [parameter.numel() for parameter in parameters]
        self.flat = parameters[0].new_zeros(sum(sizes) + 1)
        for parameter, part in zip(parameters, self.flat[:-1].split(sizes), strict=True):
            parameter.grad = part.as_strided(parameter.shape, parameter.stride())

    def of(self, shards: Sequence[Shard]) -> Iterator[Tensor]:
        """For each batch in turn, fill in the parameters' gradients and yield the loss."""
        for shard, loaded in zip(shards, self._loaded(shards), strict=True):
            if loaded is None or len(shard.indices) > self.piece or not self._fits(shard, loaded):
                self._in_pieces(shard)
            if self.session.workers > 1:
                distributed.all_reduce(self.flat, group=self.session.group)
            yield self.flat[-1].clone()

    def _load(self, shard: Shard) -> tuple[Batch, Dice]:
        dice = Dice(shard.seeds)
        return self.task.load(shard.indices, dice), dice

    def _loaded(self, shards: Sequence[Shard]) -> Iterator[tuple[Batch, Dice] | None]:
        """Each whole shard, loaded ahead; None for one that is left to `_in_pieces`."""
        if not self.task.prefetch:
            yield from [None] * len(shards)
            return

        def whole(shard: Shard) -> tuple[Batch, Dice] | None:
            return self._load(shard) if 0 < len(shard.indices) <= self.piece else None

        with ThreadPoolExecutor(1) as loader:
            coming = loader.submit(whole, shards[0])
            for shard in shards[1:]:
                ready, coming = coming, loader.submit(whole, shard)
                yield ready.result()
            yield coming.result()

    def _in_pieces(self, shard: Shard) -> None:
        while not self._fits(shard):
            pass

    def _fits(self, shard: Shard, loaded: tuple[Batch, Dice] | None = None) -> bool:
        """Sum the gradient over the shard's pieces. If memory runs out, halve the pieces and say no."""
        self.flat.zero_()
        try:
            for start in range(0, len(shard.indices), self.piece):
                self._add(shard[start : start + self.piece], loaded)
        except torch.OutOfMemoryError as error:
            self.piece = min(self.piece, len(shard.indices)) // 2
            if self.piece == 0:
                raise InfrastructureError(
                    f"{self.session.device} ran out of memory training on a single sample. "
                    "Free the device, or choose a smaller model."
                ) from error
            return False
        return True

    def _add(self, piece: Shard, loaded: tuple[Batch, Dice] | None) -> None:
        # Layers that draw from torch's own generator at least resume exactly.
        torch.default_generator.manual_seed(piece.seeds[0] + 1)
        if self.flat.is_cuda:
            torch.cuda.default_generators[self.flat.get_device()].manual_seed(piece.seeds[0] + 1)
        shares = self.flat.new_tensor(piece.shares)
        loss = (self.task.losses(*(loaded or self._load(piece))) * shares).sum()
        loss.backward()
        self.flat[-1] += loss.detach()
