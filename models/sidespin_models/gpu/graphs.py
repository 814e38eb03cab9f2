"""Replays a function's forward and backward passes from CUDA graphs.

PyTorch's `make_graphed_callables` captures on a new stream each time, so that its graphs cannot share
memory, and ties them into reference cycles, so that they cannot be freed when memory runs out.
"""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor


class GraphedFunction:
    """`function` on tensors of the shapes of `inputs`, which become the graph's own. All need gradients.

    Graphs that were captured on one stream and in one pool share their memory. So each call's backward
    pass must come before the next call of any of them.
    """

    def __init__(
        self,
        function: Callable[..., tuple[Tensor, ...]],
        inputs: Sequence[Tensor],
        stream: torch.cuda.Stream,
        pool: Any = None,
    ) -> None:
        self.inputs = inputs
        self.forward, self.backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        with _without_garbage_collection():
            with _capturing(self.forward, stream, pool):
                outputs = function(*inputs)
            self.pool = self.forward.pool()
            self.output_gradients = [torch.empty_like(output) for output in outputs]
            with _capturing(self.backward, stream, self.pool):
                self.input_gradients = torch.autograd.grad(outputs, inputs, self.output_gradients)
        self.outputs = [output.detach() for output in outputs]

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return _Replay.apply(self, *inputs)


def warm_up(
    function: Callable[..., tuple[Tensor, ...]], inputs: Sequence[Tensor], stream: torch.cuda.Stream
) -> None:
    """Run it once on the stream, since nothing may be compiled or set up during a capture."""
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        outputs = function(*inputs)
        torch.autograd.grad(outputs, inputs, [torch.zeros_like(output) for output in outputs])
    torch.cuda.synchronize()


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graphed: GraphedFunction, *inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.graphed = graphed
        for own, given in zip(graphed.inputs, inputs, strict=True):
            if own.data_ptr() != given.data_ptr():
                own.copy_(given)
        graphed.forward.replay()
        return tuple(output.detach() for output in graphed.outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        graphed = ctx.graphed
        for own, given in zip(graphed.output_gradients, gradients, strict=True):
            own.copy_(given)
        graphed.backward.replay()
        # These are still referred to here, so autograd copies what it keeps of them.
        return None, *graphed.input_gradients


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph, stream: torch.cuda.Stream, pool: Any) -> Iterator[None]:
    """Other threads go on loading batches. The outer block restores the stream after a failed capture."""
    with torch.cuda.stream(stream), torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
        yield


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Destroying an earlier graph in the middle of a capture would break the capture."""
    was_enabled = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
