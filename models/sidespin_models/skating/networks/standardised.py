"""Stands between routines and Skating-Mixer: prepares what it reads, and turns its outputs into points."""

import torch
from torch import Tensor, nn

from sidespin_models.skating.features.dataset import (
    RoutineBatch,
    RoutineDataset,
    Standardiser,
    TrainingDomain,
)
from sidespin_models.skating.features.whitening import CHANGE_LAGS, WAVES, Whitening, root_change, waves
from sidespin_models.skating.networks.mixer import Scan, SkatingMixer
from sidespin_models.skating.networks.ridge import Ridge
from sidespin_models.skating.networks.seasons import Seasons
from sidespin_models.skating.settings import SkatingModel
from sidespin_models.training.gradients import SampleRng

_MOST_ROUTINES = 64
_LENGTH_CHANNELS = 16
"""The length is repeated, as one channel among thousands would be learnt too slowly."""


class Movement(Whitening):
    """Gives each run what the ridge regression reads: its look, its changes, and its place in the routine."""

    def __init__(self, domain: TrainingDomain, axes: int) -> None:
        super().__init__(domain.layout.video_width, axes)
        self.domain = domain
        self.widths = [*[len(self.axes)] * (1 + len(CHANGE_LAGS)), WAVES * len(self.spread), _LENGTH_CHANNELS]

    def forward(self, batch: RoutineBatch) -> Tensor:
        """`[all runs, all widths]`."""
        runs, turned, softened = self.whiten(batch.runs)
        counts = torch.tensor(batch.run_counts)
        routine = torch.repeat_interleave(counts)
        first = (counts.cumsum(0) - counts)[routine]
        skipped, whole, _ = torch.tensor(batch.places)[routine].T
        times = (torch.arange(len(routine)) - first + skipped + 0.5) / whole
        length = torch.tensor([self.domain.log_length(place.clips) for place in batch.places])[routine]
        first, last, times, length = (
            each.to(runs.device, non_blocking=True)
            for each in (first, first + counts[routine] - 1, times, length)
        )
        # Each part is written into its place: on a CPU, copies of this size take longer than the network.
        inputs = runs.new_empty(len(runs), sum(self.widths))
        look, *changes, course, lengths = inputs.split(self.widths, 1)
        torch.div(softened, softened.norm(dim=1, keepdim=True) / look.shape[1] ** 0.5 + 1e-12, out=look)
        for lag, out in zip(CHANGE_LAGS, changes, strict=True):
            out.copy_(root_change(runs, lag * batch.runs_per_step, first, last))
        course.copy_((waves(times)[:, :, None] * (turned / self.spread)[:, None]).flatten(1))
        lengths.copy_(length[:, None])
        return inputs


class StandardisedMixer(nn.Module):
    """The network sees features and scores standardised; this holds the means and deviations."""

    score_mean: Tensor
    score_deviation: Tensor

    def __init__(self, domain: TrainingDomain, settings: SkatingModel) -> None:
        super().__init__()
        layout, scores = domain.layout, len(domain.scores)
        self.movement = Movement(domain, settings.ridge.components) if settings.mixer.movement else None
        self.seasons = Seasons(scores) if settings.seasons else None
        video_width = sum(self.movement.widths) if self.movement else layout.video_width
        audio_width = max(layout.audio_width, 1)
        self.video = Standardiser(video_width)
        self.audio = Standardiser(audio_width)
        self.network = SkatingMixer(video_width, audio_width, layout.tokens, scores, settings.mixer)
        if self.movement:
            # What training does not reach of so many weights stays as noise, so they start small.
            self.network.video_projection.weight.data *= 0.1
        self.register_buffer("score_mean", torch.zeros(scores))
        self.register_buffer("score_deviation", torch.ones(scores))

    def measure(self, dataset: RoutineDataset, ridge: Ridge | None = None) -> None:
        """The whitening and the seasons are taken from a `ridge` that has learnt the same routines."""
        for part, source in ((self.movement, ridge), (self.seasons, ridge and ridge.seasons)):
            if part and source:
                part.load_state_dict(source.state_dict(), strict=False)
        batches = (RoutineBatch.of([dataset[row]], 0) for row in dataset.spread_rows(_MOST_ROUTINES))
        self.video.measure(map(self._runs, batches))
        self.audio.measure(routine.audio for routine in dataset if routine.audio is not None)
        scores = self.targets(dataset)
        self.score_mean = scores.nanmean(0)
        self.score_deviation = (scores - self.score_mean).square().nanmean(0).sqrt().clamp(min=0.1)

    def targets(self, dataset: RoutineDataset) -> Tensor:
        """The routines' marks at the level of the newest season: `[routines, scores]`."""
        return dataset.scores - self.seasons(dataset.dates) if self.seasons else dataset.scores

    def _runs(self, batch: RoutineBatch) -> Tensor:
        return self.movement(batch) if self.movement else batch.runs.to(self.score_mean, copy=True)

    def forward(
        self, batch: RoutineBatch, scan: Scan, rng: SampleRng | None = None, dropout: float = 0
    ) -> Tensor:
        """Standardised contributions: `[routines, longest, scores]`. Silence is the average sound."""
        batch = batch.to(self.score_mean.device)
        runs = self._runs(batch).sub_(self.video.mean).div_(self.video.deviation)
        audio = self.audio(batch.audio).nan_to_num()
        if rng and dropout:
            _drop_channels(runs, batch.run_counts, rng, dropout)
            _drop_channels(audio, batch.lengths, rng, dropout)
        return self.network(audio, runs, batch.clips, batch.lengths, scan)

    def losses(self, contributions: Tensor, scores: Tensor) -> Tensor:
        """Each routine's mean squared error over the scores that it has: `[routines]`."""
        truth = (scores.to(contributions.device, non_blocking=True) - self.score_mean) / self.score_deviation
        errors = (contributions.sum(1) - truth.nan_to_num()) * truth.isfinite()
        return errors.square().sum(1) / truth.isfinite().sum(1)

    def clip_losses(self, contributions: Tensor, taught: Tensor) -> Tensor:
        """`[routines]`. `taught` is each clip's score if all were like it, and NaN for padding."""
        truth = (taught.to(contributions.device, non_blocking=True) - self.score_mean) / self.score_deviation
        clips = truth.isfinite().sum(1, keepdim=True)
        return ((contributions * clips - truth.nan_to_num()).square() / clips).sum(1).mean(1)

    def timelines(self, batch: RoutineBatch, scan: Scan) -> list[Tensor]:
        """The points that each clip adds to each score, in the newest season: `[clips, scores]` each."""
        points = self(batch, scan) * self.score_deviation
        return [
            rows[:clips] + self.score_mean / clips for rows, clips in zip(points, batch.lengths, strict=True)
        ]


def _drop_channels(rows: Tensor, counts: list[int], rng: SampleRng, rate: float) -> None:
    """Hide the same channels for a whole routine: noise drawn clip by clip would average out."""
    masks = rng.dropout(torch.ones(len(counts), rows.shape[1]), rate).to(rows.device, non_blocking=True)
    for routine, mask in zip(rows.split(counts), masks, strict=True):
        routine.mul_(mask)
