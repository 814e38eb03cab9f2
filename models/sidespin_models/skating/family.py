"""The skating models, as the pipeline sees them: this module satisfies `interface.ModelFamily`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from sidespin_models.interface import Extractor, Features, TrainingData
from sidespin_models.near_duplicates import find_near_duplicates
from sidespin_models.novelty import NoveltyDetector
from sidespin_models.skating.blend import blended_errors, ridge_share
from sidespin_models.skating.ensemble import WEIGHTS, SkatingConfig, SkatingEnsemble
from sidespin_models.skating.features.dataset import TOTALS, Routine, RoutineDataset
from sidespin_models.skating.form import Form
from sidespin_models.skating.intervals import half_widths
from sidespin_models.skating.settings import SkatingRecipe
from sidespin_models.skating.training.train import train_mixer
from sidespin_models.training.context import TrainContext
from sidespin_models.training.trainer import snapshot

DUPLICATE_CORRELATION = 0.72
"""On Fis-V, the one performance that is there twice reaches 0.88, and no other pair 0.67."""
DUPLICATE_DETAIL = 0.62
KEPT_EPOCH = "epoch.json"
TEACHER = "ridge.safetensors"
"""Beside a Mixer whose teacher learnt all of a fit's routines, and so need not be solved again."""


def extractor(recipe: SkatingRecipe, device: torch.device) -> Extractor:
    from sidespin_models.skating.features.extraction import SkatingExtractor

    return SkatingExtractor(recipe.features, device)


def self_test(recipe: SkatingRecipe, device: torch.device, folder: Path) -> None:
    from sidespin_models.skating.self_test import self_test

    self_test(recipe, device, folder)


def near_duplicates(held_out: Sequence[Path], others: Sequence[Path]) -> list[tuple[int, int]]:
    return find_near_duplicates(
        held_out, others, _steps, DUPLICATE_CORRELATION, detail_threshold=DUPLICATE_DETAIL
    )


def summary(features: Features) -> np.ndarray:
    return _steps(features).mean(0)


def members(recipe: SkatingRecipe, data: TrainingData) -> list[str]:
    return [f"mixer-{number + 1}" for number in range(recipe.model.mixers)]


def train(member: str, recipe: SkatingRecipe, data: TrainingData, context: TrainContext, out: Path) -> None:
    """A refit stops at the epoch that the measured fit kept."""
    seed = np.random.SeedSequence([recipe.seed, members(recipe, data).index(member)]).generate_state(1)
    stop_after = json.loads((data.measured / KEPT_EPOCH).read_text()) if data.measured else None
    mixer, epoch, ridge = train_mixer(data, recipe.model, context, int(seed[0]), stop_after)
    if context.is_rank_zero:
        out.mkdir(parents=True, exist_ok=True)
        save_file(snapshot(mixer.state_dict()), out / WEIGHTS)
        (out / KEPT_EPOCH).write_text(json.dumps(epoch))
        if ridge and not data.validation:
            ridge.save(out / TEACHER)


def assemble(
    members: Mapping[str, Path], recipe: SkatingRecipe, data: TrainingData, device: torch.device, out: Path
) -> None:
    """The ridge regression is solved here. It has nothing to tune, so it learns from validation too."""
    domain = RoutineDataset(data.train, recipe.model).domain
    competitions = sorted({example.competition for example in data.train})
    ensemble = SkatingEnsemble(SkatingConfig(settings=recipe.model, domain=domain, competitions=competitions))
    for mixer, name in zip(ensemble.mixers, sorted(members), strict=True):
        mixer.load_state_dict(load_file(members[name] / WEIGHTS))
    ensemble.to(device).eval()
    dataset = RoutineDataset([*data.train, *data.validation], recipe.model, domain)

    errors = _mixer_errors(
        SkatingEnsemble.load(data.measured, device) if data.measured else ensemble, dataset
    )
    if ensemble.ridge:
        teachers = [folder / TEACHER for folder in members.values() if (folder / TEACHER).exists()]
        solved = ensemble.ridge.load(teachers[0]) if teachers else ensemble.ridge.fit(dataset)
        ridge, share = solved.errors[:, : len(TOTALS)].numpy(), recipe.model.ridge.share
        if share is None:
            share = ridge_share(ridge, errors, [example.competition for example in dataset.examples])
            ensemble.config.fitted_share = share
        errors = blended_errors(ridge, errors, share)
    if recipe.model.form:
        ensemble.config.form = Form.fit(dataset.examples, errors)
    ensemble.config.half_widths = half_widths(dataset.examples, errors)
    ensemble.novelty = NoveltyDetector.fit(dataset.examples, lambda row: dataset[row].steps())
    ensemble.save(out)


def _mixer_errors(ensemble: SkatingEnsemble, dataset: RoutineDataset) -> np.ndarray:
    """`[routines, 2]`, NaN for the competitions that this ensemble's Mixers were trained on."""
    errors, learnt = np.full((len(dataset), len(TOTALS)), np.nan), set(ensemble.config.competitions)
    rows = [row for row, example in enumerate(dataset.examples) if example.competition not in learnt]
    if rows and ensemble.mixers:
        conform = ensemble.config.domain.layout.conform
        scores = ensemble.mixer_scores((conform(dataset[row]), dataset.dates[row]) for row in rows)
        errors[rows] = (scores - dataset.scores[rows, : len(TOTALS)]).numpy()
    return errors


def load(folder: Path, recipe: SkatingRecipe, device: torch.device) -> SkatingEnsemble:
    return SkatingEnsemble.load(folder, device)


def _steps(features: Features) -> np.ndarray:
    """One step per run, so that two cuts of a performance line up to within a sixth of a second."""
    return Routine.of(features, vectors_per_clip=1).steps(stride=1).numpy()
