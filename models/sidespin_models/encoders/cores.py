"""Shares the CPU's cores out by input, so that each works on its own.

PyTorch shares out every operator, after which its threads wait for each other. While a decoder has one of
the cores, they do little else.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import torch

_MOST_LANES = 8
"""Each holds a network's activations."""


class Cores:
    """The caller's PyTorch threads, for up to `lanes` other threads to share. A GPU has one lane."""

    def __init__(self, device: torch.device) -> None:
        self._threads = torch.get_num_threads()
        self.lanes = self._threads // math.ceil(self._threads / _MOST_LANES) if device.type == "cpu" else 1

    def __enter__(self) -> Self:
        # glibc keeps free memory up to twice the largest block that it has taken back, if that was under
        # 32 MB (see mallopt(3)). With less, every layer's activations are paged in anew.
        bytes(31 * 2**20)
        return self

    def __exit__(self, *_: object) -> None:
        torch.set_num_threads(self._threads)  # Threads that start later take the count that was set last.

    def take_share(self, among: int) -> int:
        """Give the calling thread its share of them, with that many at work."""
        if torch.get_num_threads() != (share := max(1, self._threads // among)):
            torch.set_num_threads(share)
        return share

    def pool(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.lanes, "encoder", self.take_share, (self.lanes,))
