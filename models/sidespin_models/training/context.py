"""Where a training runs, and how it talks to whatever started it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import distributed


@dataclass(frozen=True)
class TrainContext:
    """One worker's view of a training. The defaults are a lone process that keeps no checkpoints."""

    device: torch.device
    group: "distributed.ProcessGroup | None" = None
    """The workers that share each batch."""
    checkpoint: Path | None = None
    """A copy of the last file passed to `save` before an interruption, intact."""
    save: Callable[[Path], None] = lambda checkpoint: None
    """Keep a checkpoint, whose file is deleted afterwards. Only rank 0 calls it."""
    log: Callable[[int, Mapping[str, float]], None] = lambda epoch, metrics: None
    """Record an epoch's `train_loss` and `validation_loss`. Only rank 0 calls it."""
    checkpoint_seconds: float = 30.0
    """A checkpoint is saved at the first end of an epoch that is this long after the last.

    The wait is longer where saving would otherwise take over a tenth of the time. 0 saves every epoch.
    """

    @property
    def rank(self) -> int:
        return 0 if self.group is None else self.group.rank()

    @property
    def workers(self) -> int:
        return 1 if self.group is None else self.group.size()

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0
