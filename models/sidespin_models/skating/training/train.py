"""Trains one Skating-Mixer."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from sidespin_models.interface import TrainingData
from sidespin_models.skating.features.dataset import RoutineBatch, RoutineDataset
from sidespin_models.skating.networks.mixer import Scan
from sidespin_models.skating.networks.ridge import Ridge
from sidespin_models.skating.networks.standardised import StandardisedMixer
from sidespin_models.skating.settings import SkatingModel
from sidespin_models.skating.training.scan import EagerScan, graphed_scans
from sidespin_models.training.context import TrainContext
from sidespin_models.training.gradients import FastLosses, Objective, SampleRng
from sidespin_models.training.trainer import train

_GRADIENT_TOLERANCE = 0.2


class Crops(NamedTuple):
    batch: RoutineBatch
    scores: Tensor
    """`[routines, scores]`."""
    taught: Tensor | None
    """`[routines, longest, scores]`: the ridge's score for each clip alone. NaN for padding."""


class CropLoader:
    """Cuts a random part from each routine. A ridge regression tells how much better or worse it is."""

    def __init__(
        self, mixer: StandardisedMixer, dataset: RoutineDataset, settings: SkatingModel, ridge: Ridge | None
    ) -> None:
        self.dataset, self.share, self.scores = dataset, settings.training.crop, mixer.targets(dataset)
        self.taught: list[Tensor] = []
        if ridge and settings.training.distillation:
            # One allocation: small ones that outlive the large ones about them can double the peak memory.
            room = torch.empty(len(dataset), dataset.domain.longest, len(dataset.domain.scores))
            for rows, timeline in zip(room, map(ridge.timeline, dataset), strict=True):
                self.taught.append(rows[: len(timeline)].copy_(len(timeline) * timeline))

    def __call__(self, indices: Sequence[int], rng: SampleRng) -> Crops:
        routines, taught, scores = [], [], self.scores[list(indices)]
        for row, (index, place) in enumerate(zip(indices, rng.rand().tolist(), strict=True)):
            routine = self.dataset[index]
            count = math.ceil(self.share * len(routine.clips))
            first = int(place * (len(routine.clips) - count + 1))
            routines.append(routine.crop(slice(first, first + count)))
            if self.taught:
                taught.append(self.taught[index][first : first + count])
                scores[row] += taught[-1].mean(0) - self.taught[index].mean(0)
        batch = RoutineBatch.of(routines, self.dataset.domain.layout.audio_width)
        return Crops(batch, scores, pad_sequence(taught, True, torch.nan) if taught else None)


def crop_losses(
    mixer: StandardisedMixer, settings: SkatingModel, scan: Scan, crops: Crops, rng: SampleRng
) -> Tensor:
    contributions = mixer(crops.batch, scan, rng, settings.training.dropout)
    losses = mixer.losses(contributions, crops.scores)
    if crops.taught is None:
        return losses
    return losses + settings.training.distillation * mixer.clip_losses(contributions, crops.taught)


def mixer_objective(
    mixer: StandardisedMixer, crops: CropLoader, validation: RoutineDataset, settings: SkatingModel
) -> Objective:
    gpu, eager = mixer.score_mean.is_cuda, EagerScan(mixer.network.unit)
    scans = graphed_scans(mixer.network.unit) if gpu else {}
    losses = partial(crop_losses, mixer, settings)

    def validate() -> float:
        found, scores = [], mixer.targets(validation)
        for rows in torch.arange(len(validation)).split(settings.training.batch):
            routines = [validation[row] for row in rows.tolist()]
            batch = RoutineBatch.of(routines, validation.domain.layout.audio_width)
            found.append(mixer.losses(mixer(batch, eager), scores[rows]))
        return torch.cat(found).mean().item()

    def free_graphs() -> None:
        for scan in scans.values():
            scan.graphs.clear()

    ways = {name: partial(losses, scan) for name, scan in scans.items()}
    return Objective(
        samples=len(crops.dataset),
        load=crops,
        losses=partial(losses, eager),
        validate=validate if len(validation) else None,
        weights=crops.dataset.weights.tolist(),
        prefetch=gpu,
        fast=FastLosses("Skating-Mixer training", ways, _GRADIENT_TOLERANCE, free_graphs),
    )


def without_onednn() -> AbstractContextManager:
    """On tensors as small as a clip's, oneDNN's GELU spends longer setting up than PyTorch's own takes."""
    return torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)


def prepare(
    dataset: RoutineDataset, settings: SkatingModel, seed: int
) -> tuple[StandardisedMixer, CropLoader, Ridge | None]:
    """An untrained Mixer, its batches, and their teacher. The paper's form of both needs none."""
    taught = settings.training.distillation or settings.mixer.movement or settings.seasons
    ridge = Ridge(dataset.domain, settings).fit(dataset) if taught else None
    torch.manual_seed(seed)
    mixer = StandardisedMixer(dataset.domain, settings)
    mixer.measure(dataset, ridge)
    return mixer, CropLoader(mixer, dataset, settings, ridge), ridge


def train_mixer(
    data: TrainingData,
    settings: SkatingModel,
    context: TrainContext,
    seed: int,
    stop_after: int | None = None,
) -> tuple[StandardisedMixer, int, Ridge | None]:
    """The trained Mixer, the epoch that its weights are from, and the ridge regression that taught it."""
    dataset = RoutineDataset(data.train, settings)
    validation = RoutineDataset(data.validation, settings, dataset.domain)
    mixer, crops, ridge = prepare(dataset, settings, seed)
    objective = mixer_objective(mixer.to(context.device), crops, validation, settings)
    with without_onednn():
        return mixer, train(mixer, objective, settings.training, context, seed, stop_after), ridge
