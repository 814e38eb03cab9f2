"""Runs the memory unit over a batch of routines, in both directions at once.

Each routine gives two rows: itself, and itself reversed. Rows are sorted longest first, so that those
still running at a step are always the first few, and no padding ever reaches a routine's memory.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import embedding, pad

from sidespin_models.gpu.device import training_dtype
from sidespin_models.gpu.graphs import GraphedFunction, warm_up
from sidespin_models.skating.networks.mixer import MemoryUnit
from sidespin_models.skating.training import cell

LENGTH_BUCKET = 8


@dataclass(frozen=True)
class PackedIndex:
    """Which clip each row takes at each step. A place is one row at one step; steps lie end to end."""

    sizes: list[int]
    """Rows at each step. Even rows run forward and odd rows backward."""
    clips: Tensor
    """`[places]`: the clip at each place."""
    places: Tensor
    """`[clips, 2]`: where each clip is met, in each direction."""
    ends: Tensor
    """`[routines, 2]`: each routine's last place, in each direction."""

    @classmethod
    def of(cls, lengths: Sequence[int], shape: tuple[int, int] | None = None) -> "PackedIndex":
        """With a `shape` of (steps, routines), spare places fill it out; their results are never read."""
        counts = torch.tensor(lengths)
        if shape is None:
            sizes = 2 * (torch.arange(max(lengths))[:, None] < counts).sum(1)
        else:
            sizes = torch.full(shape[:1], 2 * shape[1])
        first_places = sizes.cumsum(0) - sizes
        rows = 2 * counts.argsort(descending=True, stable=True).argsort()[:, None] + torch.arange(2)

        routine = torch.repeat_interleave(counts)
        clip = torch.arange(len(routine))
        forward = clip - (counts.cumsum(0) - counts)[routine]
        places = first_places[torch.stack([forward, counts[routine] - 1 - forward], 1)] + rows[routine]
        clips = torch.zeros(int(sizes.sum()), dtype=torch.long).index_put((places,), clip[:, None])
        return cls(sizes.tolist(), clips, places, first_places[counts - 1, None] + rows)


class Recurrence(nn.Module):
    """The loop over clips, for the sizes of one `PackedIndex`."""

    def __init__(self, unit: MemoryUnit, sizes: list[int], step: Callable, dtype: torch.dtype) -> None:
        super().__init__()
        self.unit, self.sizes, self.step, self.dtype = unit, sizes, step, dtype

    def forward(self, audio: Tensor, video: Tensor) -> tuple[Tensor, Tensor]:
        """From `[places, tokens, width]` with the memory's slot empty, to memory and CLS at each place."""
        linears, others = cell.rearrange(self.unit, self.dtype)
        weights = {name: (x.weight if x.over_tokens else x.weight.T).detach() for name, x in linears.items()}
        biases = {name: linear.biases(self.sizes) for name, linear in linears.items()}
        audio_clips = (audio + self.unit.audio_position).transpose(0, 1).split(self.sizes, 1)
        video_clips = (video + self.unit.video_position).transpose(0, 1).split(self.sizes, 1)
        slots = {size: (_slots(audio, size), _slots(video, size)) for size in set(self.sizes)}

        memory = self.unit.first_memory.repeat(self.sizes[0], 1)
        memories, cls = [], []
        for index, size in enumerate(self.sizes):
            memory, clip_cls, inputs = self.step(
                weights,
                {name: views[index] for name, views in biases.items()},
                others,
                memory if size == len(memory) else memory[:size],
                (audio_clips[index], video_clips[index]),
                slots[size],
            )
            memories.append(memory)
            cls.append(clip_cls)
            if torch.is_grad_enabled():
                for name, values in inputs.items():
                    linears[name].inputs.append(values)
        return torch.cat(memories), torch.cat(cls)


def _slots(tokens: Tensor, rows: int) -> Tensor:
    """`[tokens, rows, 1]`: the memory's token stands in front in even rows and behind in odd ones."""
    slots = tokens.new_zeros(tokens.shape[1], rows, 1)
    slots[0, 0::2].fill_(1)
    slots[-1, 1::2].fill_(1)
    return slots


class EagerScan:
    """A `Scan` in full precision, on any device, that computes no spare place."""

    def __init__(self, unit: MemoryUnit) -> None:
        self.unit = unit

    def prepare(self, lengths: Sequence[int]) -> tuple[PackedIndex, Callable]:
        packed = PackedIndex.of(lengths)
        return packed, Recurrence(self.unit, packed.sizes, cell.step, self.unit.cls.dtype)

    def __call__(
        self, audio: Tensor, runs: Tensor, clips: Tensor, lengths: Sequence[int]
    ) -> tuple[Tensor, Tensor]:
        packed, recurrence = self.prepare(lengths)
        met, places, ends = (
            indices.to(runs.device, non_blocking=True)
            for indices in (packed.clips, packed.places, packed.ends)
        )
        memories, cls = recurrence(_gather(audio, met[:, None]), _gather(runs, clips[met]))
        return embedding(places, cls).mean(1), embedding(ends, memories).mean(1)


def _gather(tokens: Tensor, indices: Tensor) -> Tensor:
    """`[places, count + 1, width]` from `[places, count]` indices, with zeros in the memory's slot."""
    forward, backward = pad(indices[0::2] + 1, (1, 0)), pad(indices[1::2] + 1, (0, 1))
    return embedding(torch.stack([forward, backward], 1).flatten(0, 1), pad(tokens, (0, 0, 1, 0)), 0)


class GraphedScan(EagerScan):
    """A `Scan` for training on CUDA, where a step is bound by kernel launches.

    The whole loop over `step`, forward and backward, is replayed from a CUDA graph, of which there is one
    per bucket of lengths. The graphs share their memory, so each call's backward pass must come before the
    next call. Products are in `dtype`.
    """

    def __init__(self, unit: MemoryUnit, step: Callable, dtype: torch.dtype) -> None:
        super().__init__(unit)
        self.step, self.dtype = step, dtype
        self.stream = torch.cuda.Stream(unit.cls.device)
        self.graphs: dict[tuple[int, int], GraphedFunction] = {}

    def prepare(self, lengths: Sequence[int]) -> tuple[PackedIndex, Callable]:
        steps = LENGTH_BUCKET * math.ceil(max(lengths) / LENGTH_BUCKET)
        routines = 2 ** math.ceil(math.log2(len(lengths)))
        if (steps, routines) not in self.graphs:
            if all(routines != known for _, known in self.graphs):
                warm_up(*self._loop(LENGTH_BUCKET, routines), self.stream)
            pool = next((graph.pool for graph in self.graphs.values()), None)
            self.graphs[steps, routines] = GraphedFunction(*self._loop(steps, routines), self.stream, pool)
        graph = self.graphs[steps, routines]
        packed = PackedIndex.of(lengths, (steps, routines))
        return packed, lambda audio, video: graph(audio, video, *self.unit.parameters())

    def _loop(self, steps: int, routines: int) -> tuple[Callable, list[Tensor]]:
        """The recurrence as a function of the audio, the video and the weights, and inputs for it."""
        recurrence = Recurrence(self.unit, [2 * routines] * steps, self.step, self.dtype)
        parameters = dict(recurrence.named_parameters())

        def run(audio: Tensor, video: Tensor, *weights: Tensor) -> tuple[Tensor, Tensor]:
            return functional_call(recurrence, dict(zip(parameters, weights, strict=True)), (audio, video))

        positions = (self.unit.audio_position, self.unit.video_position)
        inputs = [position.new_zeros(sum(recurrence.sizes), *position.shape) for position in positions]
        # Fresh leaves over the parameters' memory: no copy, and no autograd node from another stream.
        inputs += [parameter.detach() for parameter in parameters.values()]
        return run, [tensor.requires_grad_() for tensor in inputs]


def graphed_scans(unit: MemoryUnit) -> dict[str, GraphedScan]:
    """The fast scans for a unit on a GPU, by name and fastest first."""
    dtype = training_dtype(unit.cls.device)
    precision = ", bf16" if dtype == torch.bfloat16 else ""
    return {
        f"CUDA graphs, compiled{precision}": GraphedScan(
            unit, torch.compile(cell.step, dynamic=False), dtype
        ),
        f"CUDA graphs{precision}": GraphedScan(unit, cell.step, dtype),
    }
