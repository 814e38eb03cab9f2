"""What the paper's three networks share: how they see a clip, in training and afterwards."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from sidespin_models.encoders.precision import fast_dtype
from sidespin_models.interface import Features
from sidespin_models.strokes.batches import Batch, mirror_some, sub_clips
from sidespin_models.strokes.decoding import PriorDecoder
from sidespin_models.strokes.taxonomy import Table
from sidespin_models.training.dice import Dice

_MOST_TRIMMED = 0.2


@dataclass(frozen=True)
class Backbone:
    """Where a pretrained network's configuration lies."""

    folder: Path
    with_weights: bool
    """False where trained weights will be loaded in their place."""


class Network(nn.Module, ABC):
    """By default it answers for type, hand and technique, and is decoded with prior knowledge."""

    phases: Sequence[float] = (0.5,)
    """A prediction is the mean over one sub-clip per phase, which is its offset in sub-clip frames."""

    def __init__(self, table: Table, frames: int) -> None:
        super().__init__()
        self.frames = frames
        self.classes = len(table.labels)
        self.decoder = PriorDecoder(table)

    @abstractmethod
    def inputs(self, features: Features) -> dict[str, Tensor]:
        """The features that it sees of one clip, at its own sizes."""

    @abstractmethod
    def forward(self, batch: Batch, dice: Dice | None) -> list[Tensor]:
        """Logits for a batch of sub-clips. With dice, there is dropout."""

    def augment(self, batch: Batch, dice: Dice) -> Batch:
        """Its own augmentation, after trimming and mirroring."""
        return batch

    def loss(self, logits: list[Tensor], labels: Tensor) -> Tensor:
        return self.decoder.losses(logits, labels)

    def decode(self, logits: list[Tensor]) -> Tensor:
        return self.decoder(logits)

    def heavy_parts(self) -> list[nn.Module]:
        """Those worth compiling for a GPU."""
        return []

    def place(self, device: torch.device) -> None:
        """Move it to where it will be trained."""
        self.to(device)
        if device.type == "cuda":
            for part in self.heavy_parts():
                part.compile()

    def training_losses(self, batch: Batch, labels: Tensor, dice: Dice) -> Tensor:
        """`[batch]`, on randomly trimmed, mirrored and augmented sub-clips."""
        device = labels.device
        trim, start, phase, mirror = dice.rand(4, 1).unbind(1)
        trim = trim * _MOST_TRIMMED
        moments = trim * start + (1 - trim) * (torch.arange(self.frames) + phase) / self.frames
        chosen = (mirror[:, 0] < 0.5).nonzero().flatten()
        batch = self.augment(mirror_some(sub_clips(batch, moments.to(device)), chosen.to(device)), dice)
        # Unlike fp16, bf16 trains without loss scaling.
        with torch.autocast(device.type, torch.bfloat16, enabled=fast_dtype(device) != torch.float32):
            logits = self(batch, dice)
        return self.loss([each.float() for each in logits], labels)

    @torch.no_grad()
    def log_probabilities(self, batch: Batch) -> Tensor:
        """`[batch, labels]`. In fp32, so that an answer does not depend on its batch."""
        first = next(iter(batch.values()))
        steps = torch.arange(self.frames, device=first.device).expand(len(first), -1)
        views = [sub_clips(batch, (steps + phase) / self.frames) for phase in self.phases]
        answers = torch.stack([self.decode(self(view, None)) for view in views])
        return answers.logsumexp(dim=0).log_softmax(dim=1)


def dropout(values: Tensor, rate: float, dice: Dice | None) -> Tensor:
    return values if dice is None else dice.dropout(values, rate)
