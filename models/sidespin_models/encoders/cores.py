"""Shares the CPU's cores out by input, so that each works on its own.

PyTorch shares out every operator, after which its threads wait for each other. While a decoder has one of
the cores, they do little else.
"""

import ctypes
import math
import sys
from concurrent.futures import ThreadPoolExecutor

import torch

_MOST_LANES = 8
"""Each holds a network's activations."""
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class Cores:
    """The caller's PyTorch threads, for up to `lanes` other threads to share. A GPU has one lane."""

    def __init__(self, device: torch.device) -> None:
        self._threads = torch.get_num_threads()
        self.lanes = self._threads // math.ceil(self._threads / _MOST_LANES) if device.type == "cpu" else 1
        keep_freed_memory()

    def take_share(self, among: int) -> int:
        """Give the calling thread its share of them, with that many at work."""
        torch.get_num_threads()  # A thread's first call takes the process's count, whatever was set before.
        torch.set_num_threads(share := max(1, self._threads // among))
        # That set the process's count too, which other callers' threads would keep for life.
        with ThreadPoolExecutor(1) as other:
            other.submit(torch.set_num_threads, self._threads)
        return share

    def pool(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.lanes, "encoder", self.take_share, (self.lanes,))


def keep_freed_memory() -> None:
    """Else glibc gives each layer's memory back, and fetching it again takes up to a sixth of the time."""
    if sys.platform == "linux":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # Before 2.35, glibc refuses more, and then stays at 128 kB.
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
