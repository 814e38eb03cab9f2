"""Skating-Mixer's training, beside a plain eager loop over the same network."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from benchmarks.speed.timing import Comparison, time_ways
from sidespin_models.skating.network import MemoryUnit, Scan, SkatingMixer
from sidespin_models.skating.scan import training_scan
from sidespin_models.skating.settings import PROFILES, SkatingModel

SCORES = 7


class PlainScan:
    """The unit called clip by clip on a padded batch, one direction after the other."""

    def __init__(self, unit: MemoryUnit, call: Callable | None = None) -> None:
        self.unit, self.call = unit, call or unit

    def __call__(
        self, audio: Tensor, runs: Tensor, clips: Tensor, lengths: Sequence[int]
    ) -> tuple[Tensor, Tensor]:
        sounds = pad_sequence(list(audio[:, None].split(list(lengths)))).unbind()
        pictures = pad_sequence(list(runs[clips].split(list(lengths)))).unbind()
        present = (torch.arange(max(lengths))[:, None] < torch.tensor(lengths)).to(runs.device)
        all_cls, memories = [], []
        for backward in (False, True):
            memory, cls = self.unit.first_memory.repeat(len(lengths), 1, 1), {}
            for clip in sorted(range(max(lengths)), reverse=backward):
                new_memory, cls[clip] = self.call(memory, sounds[clip], pictures[clip], backward)
                memory = new_memory.where(present[clip, :, None, None], memory)
            all_cls.append(torch.cat([cls[clip] for clip in sorted(cls)], 1)[present.T])
            memories.append(memory[:, 0])
        return torch.stack(all_cls).mean(0), torch.stack(memories).mean(0)
