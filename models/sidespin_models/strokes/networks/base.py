"""What the paper's three networks share: prior-knowledge decoding, and how they see a clip."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from sidespin_models.interface import Features
from sidespin_models.strokes.features.augmentation import ClipBatch, mirror_some, sub_clips
from sidespin_models.strokes.taxonomy import PARTS, Taxonomy
from sidespin_models.training.gradients import SampleRng

LEFT_HANDED_SHARE = 0.15
"""About so many players are, and a mirror makes one of a right-hander."""


class PriorDecoder(nn.Module):
    """P(type) x P(technique, among those of that type) x P(hand, among those of that stroke).

    In MediaEval's table every stroke has both hands, which makes this the paper's formula.
    """

    codes: Tensor
    technique_allowed: Tensor
    hand_allowed: Tensor

    def __init__(self, taxonomy: Taxonomy) -> None:
        super().__init__()
        self.sizes = [len(taxonomy.values(part)) for part in PARTS]
        codes = torch.tensor([taxonomy.codes(part) for part in PARTS])
        types, hands, techniques = codes
        same_type = types[:, None] == types
        same_stroke = same_type & (techniques[:, None] == techniques)
        buffers = {
            "codes": codes,
            "technique_allowed": (same_type[..., None] & functional.one_hot(techniques).bool()).any(dim=1),
            "hand_allowed": (same_stroke[..., None] & functional.one_hot(hands).bool()).any(dim=1),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)

    def forward(self, logits: Sequence[Tensor]) -> Tensor:
        """Logits of type, hand and technique, each `[batch, values]`, to log P `[batch, labels]`."""
        types, hands, techniques = logits
        return (
            types.log_softmax(dim=1)[:, self.codes[0]]
            + _among(hands, self.codes[1], self.hand_allowed)
            + _among(techniques, self.codes[2], self.technique_allowed)
        )

    def losses(self, logits: Sequence[Tensor], labels: Tensor, smoothing: float = 0.0) -> Tensor:
        """The three cross-entropies, summed: `[batch]`."""
        parts = zip(logits, self.codes[:, labels], strict=True)
        losses = [
            functional.cross_entropy(*part, reduction="none", label_smoothing=smoothing) for part in parts
        ]
        return torch.stack(losses).sum(dim=0)


def _among(logits: Tensor, codes: Tensor, allowed: Tensor) -> Tensor:
    """For each label, log P of its value among those that `allowed` `[labels, values]` marks."""
    return logits[:, codes] - logits[:, None].masked_fill(~allowed, -torch.inf).logsumexp(dim=2)


@dataclass(frozen=True)
class Backbone:
    """Where a pretrained network's configuration lies."""

    folder: Path
    with_weights: bool
    """False where trained weights will be loaded in their place."""
    final_weights: Path | None = None
    """The trained network's file, if it will only predict, and on the CPU. Its trunk may then be traced."""


class StrokeNetwork(nn.Module, ABC):
    """By default it answers for type, hand and technique, and is decoded with prior knowledge."""

    phases: Sequence[float] = (0.5,)
    """A prediction is the mean over one sub-clip per phase, which is its offset in sub-clip frames."""
    most_trimmed, mirrored_share = 0.2, 0.5
    """In training: how much of a clip may be cut off, and how many clips are mirrored."""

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
        """Logits for a batch of sub-clips. With an `rng`, there is dropout."""

    def adapt(self, batches: Iterable[ClipBatch]) -> None:
        """Look at the `inputs` of some training clips, before the first step."""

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

    def training_losses(self, batch: ClipBatch, labels: Tensor, rng: SampleRng, bf16: bool) -> Tensor:
        """`[batch]`, on randomly trimmed, mirrored and augmented sub-clips."""
        device = labels.device
        trim, start, phase, mirror = rng.rand(4, 1).unbind(1)
        trim = trim * self.most_trimmed
        moments = trim * start + (1 - trim) * (torch.arange(self.frames) + phase) / self.frames
        chosen = (mirror[:, 0] < self.mirrored_share).nonzero().flatten()
        moments, chosen = (each.to(device, non_blocking=True) for each in (moments, chosen))
        batch = self.augment(mirror_some(sub_clips(batch, moments), chosen), rng)
        # Unlike fp16, bf16 trains without loss scaling.
        with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
            logits = self(batch, rng)
        return self.loss([each.float() for each in logits], labels)

    def views(self, batch: ClipBatch) -> list[ClipBatch]:
        """The sub-clips that a prediction is the mean of."""
        first = next(iter(batch.values()))
        steps = torch.arange(self.frames, device=first.device).expand(len(first), -1)
        return [sub_clips(batch, (steps + phase) / self.frames) for phase in self.phases]

    def validation_losses(self, batch: ClipBatch, labels: Tensor, bf16: bool) -> Tensor:
        """`[batch]`, on the first view alone: it is measured after every epoch, so it must cost little."""
        view = self.views(batch)[0]
        with torch.autocast(labels.device.type, torch.bfloat16, enabled=bf16):
            logits = self(view, None)
        return functional.nll_loss(self.decode([each.float() for each in logits]), labels, reduction="none")

    @torch.no_grad()
    def log_probabilities(self, batch: ClipBatch) -> Tensor:
        """`[batch, labels]`. In fp32, so that an answer does not depend on its batch."""
        log_probs = torch.stack([self.decode(self(view, None)) for view in self.views(batch)])
        return log_probs.logsumexp(dim=0).log_softmax(dim=1)


def dropout(values: Tensor, rate: float, rng: SampleRng | None) -> Tensor:
    return values if rng is None else rng.dropout(values, rate)
