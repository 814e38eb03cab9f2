"""What the paper's three networks share: how they see a clip, in training and afterwards."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from sidespin_models.encoders.loading import fast_dtype
from sidespin_models.interface import Features
from sidespin_models.strokes.features.augmentation import ClipBatch, mirror_some, sub_clips
from sidespin_models.strokes.networks.prior_decoder import PriorDecoder
from sidespin_models.strokes.taxonomy import Taxonomy
from sidespin_models.training.gradients import SampleRng

_MAX_TRIM = 0.2


@dataclass(frozen=True)
class Backbone:
    """Where a pretrained network's configuration lies."""

    folder: Path
    with_weights: bool
    """False where trained weights will be loaded in their place."""


class StrokeNetwork(nn.Module, ABC):
    """By default it answers for type, hand and technique, and is decoded with prior knowledge."""

    phases: Sequence[float] = (0.5,)
    """A prediction is the mean over one sub-clip per phase, which is its offset in sub-clip frames."""

    def __init__(self, taxonomy: Taxonomy, frames: int) -> None:
        super().__init__()
        self.frames = frames
        self.classes = len(taxonomy.labels)
        self.decoder = PriorDecoder(taxonomy)

    @abstractmethod
    def inputs(self, features: Features) -> dict[str, Tensor]:
        """The features that it sees of one clip, at its own sizes."""

    @abstractmethod
    def forward(self, batch: ClipBatch, rng: SampleRng | None) -> list[Tensor]:
        """Logits for a batch of sub-clips. With dice, there is dropout."""

    def augment(self, batch: ClipBatch, rng: SampleRng) -> ClipBatch:
        """Its own augmentation, after trimming and mirroring."""
        return batch

    def loss(self, logits: list[Tensor], labels: Tensor) -> Tensor:
        return self.decoder.losses(logits, labels)

    def decode(self, logits: list[Tensor]) -> Tensor:
        return self.decoder(logits)

    def compiled_parts(self) -> list[nn.Module]:
        """Those worth compiling for a GPU."""
        return []

    def place(self, device: torch.device) -> None:
        """Move it to where it will be trained."""
        self.to(device)
        if device.type == "cuda":
            for part in self.compiled_parts():
                part.compile()

    def training_losses(self, batch: ClipBatch, labels: Tensor, rng: SampleRng) -> Tensor:
        """`[batch]`, on randomly trimmed, mirrored and augmented sub-clips."""
        device = labels.device
        trim, start, phase, mirror = rng.rand(4, 1).unbind(1)
        trim = trim * _MAX_TRIM
        moments = trim * start + (1 - trim) * (torch.arange(self.frames) + phase) / self.frames
        chosen = (mirror[:, 0] < 0.5).nonzero().flatten()
        batch = self.augment(mirror_some(sub_clips(batch, moments.to(device)), chosen.to(device)), rng)
        # Unlike fp16, bf16 trains without loss scaling.
        with torch.autocast(device.type, torch.bfloat16, enabled=fast_dtype(device) != torch.float32):
            logits = self(batch, rng)
        return self.loss([each.float() for each in logits], labels)

    @torch.no_grad()
    def log_probabilities(self, batch: ClipBatch) -> Tensor:
        """`[batch, labels]`. In fp32, so that an answer does not depend on its batch."""
        first = next(iter(batch.values()))
        steps = torch.arange(self.frames, device=first.device).expand(len(first), -1)
        views = [sub_clips(batch, (steps + phase) / self.frames) for phase in self.phases]
        log_probs = torch.stack([self.decode(self(view, None)) for view in views])
        return log_probs.logsumexp(dim=0).log_softmax(dim=1)


def dropout(values: Tensor, rate: float, rng: SampleRng | None) -> Tensor:
    return values if rng is None else rng.dropout(values, rate)
