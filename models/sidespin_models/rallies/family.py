"""The rally model, as the pipeline sees it. Each function imports only what it needs."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from sidespin_models.interface import Extractor, Features, TrainingData
from sidespin_models.rallies.settings import RalliesRecipe

if TYPE_CHECKING:
    import torch

    from sidespin_models.rallies.ensemble import RallyEnsemble
    from sidespin_models.training.context import TrainContext

_WEIGHTS = "weights.safetensors"
_DUPLICATE_CORRELATION = 0.88
_COMPARED_STEPS = slice(0, 4500, 2)
"""The first three minutes. Comparing two videos takes memory by the product of their lengths."""


def extractor(recipe: RalliesRecipe, device: torch.device) -> Extractor:
    from sidespin_models.rallies.features.extraction import RallyExtractor

    return RallyExtractor(recipe.features, device)


def self_test(recipe: RalliesRecipe, device: torch.device, folder: Path) -> None:
    from sidespin_models.rallies.self_test import self_test

    self_test(recipe, device, folder)


def near_duplicates(held_out: Sequence[Path], others: Sequence[Path]) -> list[tuple[int, int]]:
    from sidespin_models.near_duplicates import find_near_duplicates

    return find_near_duplicates(held_out, others, _opening_scenes, _DUPLICATE_CORRELATION)


def _opening_scenes(features: Features) -> np.ndarray:
    scenes = features["scene"][_COMPARED_STEPS]
    return scenes.reshape(len(scenes), -1)


def summary(features: Features) -> np.ndarray:
    """How the hall looks, on average."""
    return features["scene"].mean(axis=0, dtype=np.float32).ravel()


def members(recipe: RalliesRecipe, data: TrainingData) -> list[str]:
    return [f"network-{number}" for number in range(1, recipe.model.networks + 1)]


def train(member: str, recipe: RalliesRecipe, data: TrainingData, context: TrainContext, out: Path) -> None:
    """Nothing is chosen on the validation videos, so they are learnt from as well."""
    from safetensors.torch import save_file

    from sidespin_models.rallies.training.train import train_network
    from sidespin_models.training.trainer import snapshot

    seed = 1000 * recipe.seed + members(recipe, data).index(member)
    network = train_network([*data.train, *data.validation], recipe.model, context, seed)
    if context.is_rank_zero:
        save_file(snapshot(network.state_dict()), out / _WEIGHTS)


def assemble(
    members: Mapping[str, Path], recipe: RalliesRecipe, data: TrainingData, device: torch.device, out: Path
) -> None:
    for name, folder in members.items():
        shutil.copyfile(folder / _WEIGHTS, out / f"{name}.safetensors")


def load(folder: Path, recipe: RalliesRecipe, device: torch.device) -> RallyEnsemble:
    from sidespin_models.rallies.ensemble import RallyEnsemble

    return RallyEnsemble(folder, recipe, device)
