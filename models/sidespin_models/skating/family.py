"""The skating models, as the pipeline sees them: this module satisfies `interface.ModelFamily`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from sidespin_models.interface import Extractor, Features, TrainingData
from sidespin_models.near_duplicates import find_near_duplicates
from sidespin_models.skating.fit import WEIGHTS, Card, SkatingFit
from sidespin_models.skating.mixer import train_mixer
from sidespin_models.skating.routine import Routine
from sidespin_models.skating.settings import SkatingRecipe
from sidespin_models.skating.syllabus import Syllabus
from sidespin_models.training.checkpoint import snapshot
from sidespin_models.training.context import TrainContext

TWIN_CORRELATION = 0.72
"""On Fis-V, the one performance that is there twice reaches 0.88, and no other pair 0.67."""
TWIN_DETAIL = 0.62
KEPT_EPOCH = "epoch.json"


def extractor(recipe: SkatingRecipe, device: torch.device) -> Extractor:
    from sidespin_models.skating.extraction import SkatingExtractor

    return SkatingExtractor(recipe.features, device)


def near_duplicates(held_out: Sequence[Path], others: Sequence[Path]) -> list[tuple[int, int]]:
    return find_near_duplicates(held_out, others, _steps, TWIN_CORRELATION, detail_threshold=TWIN_DETAIL)


def summary(features: Features) -> np.ndarray:
    return _steps(features).mean(0)


def members(recipe: SkatingRecipe, lesson: TrainingData) -> list[str]:
    return [f"mixer-{number + 1}" for number in range(recipe.model.seeds)]


def train(member: str, recipe: SkatingRecipe, lesson: TrainingData, session: TrainContext, out: Path) -> None:
    """A refit stops at the epoch that the measured fit kept."""
    seed = np.random.SeedSequence([recipe.seed, members(recipe, lesson).index(member)]).generate_state(1)
    stop_after = json.loads((lesson.measured / KEPT_EPOCH).read_text()) if lesson.measured else None
    mixer, epoch = train_mixer(lesson, recipe.model, session, int(seed[0]), stop_after)
    if session.is_rank_zero:
        out.mkdir(parents=True, exist_ok=True)
        save_file(snapshot(mixer.state_dict()), out / WEIGHTS)
        (out / KEPT_EPOCH).write_text(json.dumps(epoch))


def assemble(
    members: Mapping[str, Path], recipe: SkatingRecipe, lesson: TrainingData, device: torch.device, out: Path
) -> None:
    """The ridge regression is solved here. It has nothing to tune, so it learns from validation too."""
    experience = Syllabus(lesson.train, recipe.model).experience
    fit = SkatingFit(Card(settings=recipe.model, experience=experience))
    for mixer, name in zip(fit.mixers, sorted(members), strict=True):
        mixer.load_state_dict(load_file(members[name] / WEIGHTS))
    if fit.ridge:
        fit.ridge.to(device).fit(Syllabus([*lesson.train, *lesson.validation], recipe.model, experience))
    fit.save(out)


def load(folder: Path, recipe: SkatingRecipe, device: torch.device) -> SkatingFit:
    return SkatingFit.load(folder, device)


def _steps(features: Features) -> np.ndarray:
    """One step per run, so that two cuts of a performance line up to within a sixth of a second."""
    return Routine.of(features, vectors_per_clip=1).steps(stride=1).numpy()
