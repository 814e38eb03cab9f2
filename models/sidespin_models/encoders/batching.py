"""Gathers inputs from several videos into batches, and hands each output back to its video."""

import math
from collections.abc import Callable
from concurrent.futures import Executor

import numpy as np
import torch
from torch import Tensor

from sidespin_models.errors import InfrastructureError, InputError
from sidespin_models.gpu.device import is_out_of_memory


class TokenBuffer:
    """One video's outputs, float16 [count, width], filled in order.

    One allocation holds them all. Many small ones that outlive the batches' large buffers fragment the
    heap, and memory then grows with a video's length.
    """

    array: np.ndarray

    def __init__(self, count: int) -> None:
        self._count = count
        self._filled = 0

    def append(self, token: np.ndarray) -> None:
        if not self._filled:
            self.array = np.empty((self._count, len(token)), np.float16)
        self.array[self._filled] = token
        self._filled += 1


class Batcher:
    """Feeds one encoder from one thread. Each time the GPU runs out of memory, the batch size is halved."""

    def __init__(
        self,
        encode: Callable[[Tensor], Tensor],
        size: int,
        padded: bool,
        lanes: int = 1,
        pool: Executor | None = None,
    ) -> None:
        """With `padded`, short batches are filled up, so that compiled code sees one shape.

        With several `lanes`, that many batches of `size` are encoded side by side in the `pool`.
        """
        self.size = size * lanes
        self._lanes, self._pool = lanes, pool
        self._encode = encode
        self._padded = padded
        self._waiting: list[tuple[Tensor, TokenBuffer]] = []

    def add(self, item: Tensor, outputs: TokenBuffer) -> None:
        """The item's float16 token is appended to `outputs`, at the latest by `flush`."""
        self._waiting.append((item, outputs))
        if len(self._waiting) >= self.size:
            self.flush()

    def flush(self) -> None:
        while batch := self._waiting[: self.size]:
            try:
                tokens = self._tokens([item for item, _ in batch])
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if self.size == 1:
                    raise InfrastructureError(
                        "The GPU has too little free memory to encode even one input. "
                        "End other work on it, or name a smaller encoder."
                    ) from error
                self.size //= 2
                continue
            for (_, outputs), token in zip(batch, tokens, strict=False):
                outputs.append(token)
            del self._waiting[: len(batch)]

    def _tokens(self, items: list[Tensor]) -> np.ndarray:
        padding = [items[-1]] * (self.size - len(items)) if self._padded else []
        share = math.ceil(len(items := items + padding) / self._lanes)
        parts = [items[first : first + share] for first in range(0, len(items), share)]
        each = self._pool.map if self._pool and len(parts) > 1 else map
        tokens = np.concatenate(list(each(self._encoded, parts)))
        if not np.isfinite(tokens).all():
            raise InputError(
                "An encoder gave NaN or infinite features: its weights are damaged. "
                "Download them again, or name another encoder."
            )
        return tokens

    def _encoded(self, items: list[Tensor]) -> np.ndarray:
        return self._encode(torch.stack(items)).half().cpu().numpy()
