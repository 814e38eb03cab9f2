"""One Skating-Mixer from stored features to points, and its training."""

from contextlib import AbstractContextManager

import torch
from torch import Tensor, nn

from sidespin_models.interface import TrainingData
from sidespin_models.skating.network import Scan, SkatingMixer
from sidespin_models.skating.routine import Batch, Standardiser
from sidespin_models.skating.scan import EagerScan, training_scan
from sidespin_models.skating.settings import MixerSize, SkatingModel
from sidespin_models.skating.syllabus import Experience, Syllabus
from sidespin_models.training.context import TrainContext
from sidespin_models.training.dice import Dice
from sidespin_models.training.loop import Task, train


class Mixer(nn.Module):
    """The network sees features and scores standardised; this holds the means and deviations."""

    score_mean: Tensor
    score_deviation: Tensor

    def __init__(self, experience: Experience, size: MixerSize) -> None:
        super().__init__()
        layout, scores = experience.layout, len(experience.scores)
        audio_width = max(layout.audio_width, 1)
        self.video = Standardiser(layout.video_width)
        self.audio = Standardiser(audio_width)
        self.network = SkatingMixer(layout.video_width, audio_width, layout.tokens, scores, size)
        self.register_buffer("score_mean", torch.zeros(scores))
        self.register_buffer("score_deviation", torch.ones(scores))

    def measure(self, syllabus: Syllabus) -> None:
        self.video.measure(routine.runs for routine in syllabus)
        self.audio.measure(routine.audio for routine in syllabus if routine.audio is not None)
        self.score_mean = syllabus.scores.nanmean(0)
        self.score_deviation = (syllabus.scores - self.score_mean).square().nanmean(0).sqrt().clamp(min=0.1)

    def forward(self, batch: Batch, scan: Scan, dice: Dice | None = None, dropout: float = 0) -> Tensor:
        """Standardised contributions: `[routines, longest, scores]`. Silence is the average sound."""
        batch = batch.to(self.score_mean.device)
        runs, audio = self.video(batch.runs), self.audio(batch.audio).nan_to_num()
        if dice and dropout:
            _drop_channels(runs, batch.run_counts, dice, dropout)
            _drop_channels(audio, batch.lengths, dice, dropout)
        return self.network(audio, runs, batch.clips, batch.lengths, scan)

    def losses(self, contributions: Tensor, scores: Tensor) -> Tensor:
        """Each routine's mean squared error over the scores that it has: `[routines]`."""
        truth = (scores.to(contributions.device, non_blocking=True) - self.score_mean) / self.score_deviation
        errors = (contributions.sum(1) - truth.nan_to_num()) * truth.isfinite()
        return errors.square().sum(1) / truth.isfinite().sum(1)

    def timelines(self, batch: Batch) -> list[Tensor]:
        """For each routine, the points that each clip adds to each score: `[clips, scores]`."""
        points = self(batch, EagerScan(self.network.unit)) * self.score_deviation
        return [
            rows[:clips] + self.score_mean / clips for rows, clips in zip(points, batch.lengths, strict=True)
        ]


def _drop_channels(rows: Tensor, counts: list[int], dice: Dice, rate: float) -> None:
    """Hide the same channels for a whole routine: noise drawn clip by clip would average out."""
    masks = dice.dropout(torch.ones(len(counts), rows.shape[1]), rate).to(rows.device)
    for routine, mask in zip(rows.split(counts), masks, strict=True):
        routine.mul_(mask)


def mixer_task(mixer: Mixer, syllabus: Syllabus, validation: Syllabus, settings: SkatingModel) -> Task:
    audio_width = syllabus.experience.layout.audio_width
    scan, eager = training_scan(mixer.network.unit), EagerScan(mixer.network.unit)

    def load(source: Syllabus, indices: list[int]) -> tuple[Batch, Tensor]:
        return Batch.of([source[index] for index in indices], audio_width), source.scores[indices]

    def losses(loaded: tuple[Batch, Tensor], dice: Dice) -> Tensor:
        return mixer.losses(mixer(loaded[0], scan, dice, settings.training.dropout), loaded[1])

    def validate() -> float:
        parts = torch.arange(len(validation)).split(settings.training.batch)
        loaded = (load(validation, part.tolist()) for part in parts)
        return (
            torch.cat([mixer.losses(mixer(batch, eager), scores) for batch, scores in loaded]).mean().item()
        )

    return Task(
        samples=len(syllabus),
        load=lambda indices, _: load(syllabus, list(indices)),
        losses=losses,
        validate=validate if len(validation) else None,
        weights=syllabus.weights.tolist(),
        prefetch=mixer.score_mean.is_cuda,
    )


def without_onednn() -> AbstractContextManager:
    """On tensors as small as a clip's, oneDNN's GELU spends longer setting up than PyTorch's own takes."""
    return torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)


def train_mixer(
    lesson: TrainingData,
    settings: SkatingModel,
    session: TrainContext,
    seed: int,
    stop_after: int | None = None,
) -> tuple[Mixer, int]:
    """The trained Mixer, and the epoch that its weights are from."""
    syllabus = Syllabus(lesson.train, settings)
    validation = Syllabus(lesson.validation, settings, syllabus.experience)
    torch.manual_seed(seed)
    mixer = Mixer(syllabus.experience, settings.mixer)
    mixer.measure(syllabus)
    task = mixer_task(mixer.to(session.device), syllabus, validation, settings)
    with without_onednn():
        return mixer, train(mixer, task, settings.training, session, seed, stop_after)
