"""Trains one Skating-Mixer."""

from contextlib import AbstractContextManager
from functools import partial

import torch
from torch import Tensor

from sidespin_models.interface import TrainingData
from sidespin_models.skating.features.dataset import RoutineBatch, RoutineDataset
from sidespin_models.skating.networks.mixer import Scan, StandardisedMixer
from sidespin_models.skating.settings import SkatingModel
from sidespin_models.skating.training.scan import EagerScan, graphed_scans
from sidespin_models.training.context import TrainContext
from sidespin_models.training.gradients import FastLosses, Objective, SampleRng
from sidespin_models.training.trainer import train

_GRADIENT_TOLERANCE = 0.2


def mixer_objective(
    mixer: StandardisedMixer, dataset: RoutineDataset, validation: RoutineDataset, settings: SkatingModel
) -> Objective:
    audio_width = dataset.domain.layout.audio_width
    gpu, eager = mixer.score_mean.is_cuda, EagerScan(mixer.network.unit)
    scans = graphed_scans(mixer.network.unit) if gpu else {}

    def load(source: RoutineDataset, indices: list[int]) -> tuple[RoutineBatch, Tensor]:
        return RoutineBatch.of([source[index] for index in indices], audio_width), source.scores[indices]

    def losses(scan: Scan, loaded: tuple[RoutineBatch, Tensor], rng: SampleRng) -> Tensor:
        return mixer.losses(mixer(loaded[0], scan, rng, settings.training.dropout), loaded[1])

    def validate() -> float:
        parts = torch.arange(len(validation)).split(settings.training.batch)
        loaded = (load(validation, part.tolist()) for part in parts)
        return (
            torch.cat([mixer.losses(mixer(batch, eager), scores) for batch, scores in loaded]).mean().item()
        )

    def free_graphs() -> None:
        for scan in scans.values():
            scan.graphs.clear()

    ways = {name: partial(losses, scan) for name, scan in scans.items()}
    return Objective(
        samples=len(dataset),
        load=lambda indices, _: load(dataset, list(indices)),
        losses=partial(losses, eager),
        validate=validate if len(validation) else None,
        weights=dataset.weights.tolist(),
        prefetch=gpu,
        fast=FastLosses("Skating-Mixer training", ways, _GRADIENT_TOLERANCE, free_graphs),
    )


def without_onednn() -> AbstractContextManager:
    """On tensors as small as a clip's, oneDNN's GELU spends longer setting up than PyTorch's own takes."""
    return torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)


def train_mixer(
    data: TrainingData,
    settings: SkatingModel,
    context: TrainContext,
    seed: int,
    stop_after: int | None = None,
) -> tuple[StandardisedMixer, int]:
    """The trained Mixer, and the epoch that its weights are from."""
    dataset = RoutineDataset(data.train, settings)
    validation = RoutineDataset(data.validation, settings, dataset.domain)
    torch.manual_seed(seed)
    mixer = StandardisedMixer(dataset.domain, settings.mixer)
    mixer.measure(dataset)
    objective = mixer_objective(mixer.to(context.device), dataset, validation, settings)
    with without_onednn():
        return mixer, train(mixer, objective, settings.training, context, seed, stop_after)
