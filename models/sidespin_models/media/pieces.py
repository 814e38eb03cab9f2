"""Decodes the pieces of one video side by side. That takes less CPU time than one decoder's threads do."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import islice, takewhile
from typing import TypeVar

import numpy as np

Picture = TypeVar("Picture")

_AHEAD = 2
"""Pieces that each decoder may finish before they are asked for."""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def side_by_side(
    decode: Callable[[np.ndarray], Generator[Picture]], pieces: Sequence[np.ndarray], lanes: int
) -> Generator[list[Picture]]:
    """Each piece's pictures, in order. `decode` gives one per frame number.

    The pieces are dealt in turn to `lanes` threads, so that each opens the file and a decoder only once.
    """
    stopped = threading.Event()

    def take(decoder: Generator[Picture], count: int) -> list[Picture]:
        return list(takewhile(lambda _: not stopped.is_set(), islice(decoder, count)))

    with ExitStack() as stack:
        decoders = [
            stack.enter_context(closing(decode(np.concatenate(pieces[lane::lanes])))) for lane in range(lanes)
        ]
        threads = [ThreadPoolExecutor(1, thread_name_prefix="decoder") for _ in decoders]
        for thread in threads:
            stack.callback(thread.shutdown, cancel_futures=True)
        stack.callback(stopped.set)
        under_way: deque[Future[list[Picture]]] = deque()
        for index, piece in enumerate(pieces):
            under_way.append(threads[index % lanes].submit(take, decoders[index % lanes], len(piece)))
            if len(under_way) == _AHEAD * lanes:
                yield under_way.popleft().result()
        while under_way:
            yield under_way.popleft().result()
