"""The stroke models, as the pipeline asks for them. Each function imports only what it needs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from sidespin_models.interface import Extractor, Features, Model, TrainingData
from sidespin_models.strokes.settings import StrokesRecipe

if TYPE_CHECKING:
    import torch

    from sidespin_models.training.context import TrainContext

PROBES = "probes"
"""The linear members take seconds, so they train as one."""

# Two strokes of one drill, filmed from one tripod, reach about 0.8.
_TWIN_CORRELATION = 0.88
_TWIN_RATE, _TWIN_MOST_STEPS = 30, 300


def extractor(recipe: StrokesRecipe, device: torch.device) -> Extractor:
    from sidespin_models.strokes.extraction import StrokeExtractor

    return StrokeExtractor(recipe.features, device)


def near_duplicates(held_out: Sequence[Path], others: Sequence[Path]) -> list[tuple[int, int]]:
    from sidespin_models.near_duplicates import find_near_duplicates

    return find_near_duplicates(held_out, others, scene_by_time, _TWIN_CORRELATION)


def scene_by_time(features: Features) -> np.ndarray:
    """The thumbnails at a fixed rate, `[steps, pixels]`, so that two cuts of one stroke keep pace."""
    scene = features["scene"].reshape(len(features["scene"]), -1).astype(np.float32)
    steps = int(np.clip(round(features["seconds"].item() * _TWIN_RATE), 2, _TWIN_MOST_STEPS))
    places = np.clip((np.arange(steps) + 0.5) * len(scene) / steps - 0.5, 0, len(scene) - 1)
    before, after = scene[np.floor(places).astype(int)], scene[np.ceil(places).astype(int)]
    return before + (places % 1)[:, None] * (after - before)


def summary(features: Features) -> np.ndarray:
    """How the player looks, on average."""
    return features["appearance"][:, 0, 0].mean(axis=0, dtype=np.float32)


def members(recipe: StrokesRecipe, lesson: TrainingData) -> list[str]:
    from sidespin_models.strokes.members import NETWORKS
    from sidespin_models.strokes.teaching import Syllabus

    syllabus = Syllabus(lesson)
    if len(syllabus.plan.labels) == 1:
        return [PROBES]
    return [*(name for name in NETWORKS if getattr(recipe.model, name) and syllabus.can_teach(name)), PROBES]


def train(member: str, recipe: StrokesRecipe, lesson: TrainingData, session: TrainContext, out: Path) -> None:
    from sidespin_models.strokes.teaching import teach_network, teach_probes

    if member != PROBES:
        teach_network(member, recipe, lesson, session, out)
    elif session.is_rank_zero:
        teach_probes(recipe, lesson, session.device, out)


def assemble(
    members: Mapping[str, Path], recipe: StrokesRecipe, lesson: TrainingData, device: torch.device, out: Path
) -> None:
    from sidespin_models.strokes import ensemble

    ensemble.assemble(members.values(), lesson, out)


def load(folder: Path, recipe: StrokesRecipe, device: torch.device) -> Model:
    from sidespin_models.strokes.ensemble import Ensemble

    return Ensemble(folder, recipe, device)
