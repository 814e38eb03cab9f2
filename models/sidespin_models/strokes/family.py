"""The stroke models, as the pipeline sees them. Each function imports only what it needs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from sidespin_models.interface import Extractor, Features, TrainingData
from sidespin_models.strokes.settings import StrokesRecipe

if TYPE_CHECKING:
    import torch

    from sidespin_models.strokes.ensemble import StrokeEnsemble
    from sidespin_models.training.context import TrainContext

PROBES = "probes"
"""The linear members take seconds, so they train as one."""

# Two strokes of one drill, filmed from one tripod, reach about 0.8.
_DUPLICATE_CORRELATION = 0.88
_SCENE_RATE, _MAX_SCENE_STEPS = 30, 300


def extractor(recipe: StrokesRecipe, device: torch.device) -> Extractor:
    from sidespin_models.strokes.features.extraction import StrokeExtractor

    return StrokeExtractor(recipe.features, device)


def self_test(recipe: StrokesRecipe, device: torch.device, folder: Path) -> None:
    from sidespin_models.strokes.self_test import self_test

    self_test(recipe, device, folder)


def near_duplicates(held_out: Sequence[Path], others: Sequence[Path]) -> list[tuple[int, int]]:
    from sidespin_models.near_duplicates import find_near_duplicates

    return find_near_duplicates(held_out, others, scene_by_time, _DUPLICATE_CORRELATION)


def scene_by_time(features: Features) -> np.ndarray:
    """The thumbnails at a fixed rate, `[steps, pixels]`, so that two cuts of one stroke keep pace."""
    scene = features["scene"].reshape(len(features["scene"]), -1).astype(np.float32)
    steps = int(np.clip(round(features["seconds"].item() * _SCENE_RATE), 2, _MAX_SCENE_STEPS))
    places = np.clip((np.arange(steps) + 0.5) * len(scene) / steps - 0.5, 0, len(scene) - 1)
    before, after = scene[np.floor(places).astype(int)], scene[np.ceil(places).astype(int)]
    return before + (places % 1)[:, None] * (after - before)


def summary(features: Features) -> np.ndarray:
    """How the player looks, on average."""
    return features["appearance"][:, 0, 0].mean(axis=0, dtype=np.float32)


def members(recipe: StrokesRecipe, data: TrainingData) -> list[str]:
    from sidespin_models.strokes.networks.members import NETWORKS
    from sidespin_models.strokes.training.train import StrokeDataset

    dataset = StrokeDataset(data)
    if len(dataset.config.labels) == 1:
        return [PROBES]
    return [*(name for name in NETWORKS if getattr(recipe.model, name) and dataset.can_train(name)), PROBES]


def train(member: str, recipe: StrokesRecipe, data: TrainingData, context: TrainContext, out: Path) -> None:
    from sidespin_models.strokes.training.train import train_network, train_probes

    if member != PROBES:
        train_network(member, recipe, data, context, out)
    elif context.is_rank_zero:
        train_probes(recipe, data, context.device, out)


def assemble(
    members: Mapping[str, Path], recipe: StrokesRecipe, data: TrainingData, device: torch.device, out: Path
) -> None:
    from sidespin_models.strokes import ensemble

    ensemble.assemble(members.values(), data, out)


def load(folder: Path, recipe: StrokesRecipe, device: torch.device) -> StrokeEnsemble:
    from sidespin_models.strokes.ensemble import StrokeEnsemble

    return StrokeEnsemble(folder, recipe, device)
