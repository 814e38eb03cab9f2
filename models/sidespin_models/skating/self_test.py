"""Takes each fast path of skating a few times, on made-up input and at the recipe's own sizes."""

import datetime
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file

from sidespin_models.interface import Example, Extracted, Features, Recording, TrainingData
from sidespin_models.media.writer import write_pan
from sidespin_models.skating.features.extraction import ClipGrid, SkatingExtractor
from sidespin_models.skating.sample import RoutineCut, RoutineDetails, RoutineScores
from sidespin_models.skating.settings import SkatingRecipe
from sidespin_models.skating.training.train import train_mixer
from sidespin_models.training.context import TrainContext

_REPEATS = 3
_ROUTINE_SECONDS = 19


def self_test(recipe: SkatingRecipe, device: torch.device, folder: Path) -> None:
    random = np.random.default_rng(0)
    widths = _extract(recipe, device, folder)
    examples = []
    for number in range(recipe.model.training.batch):
        save_file(_random_routine(widths, random), path := folder / str(number))
        scores = RoutineScores(tes=random.uniform(20, 40), pcs=random.uniform(20, 40))
        examples.append(Example(path, scores, RoutineDetails(), "self-test", datetime.date.min))
    train_mixer(TrainingData(examples, []), recipe.model, TrainContext(device), seed=0, stop_after=_REPEATS)


def _extract(recipe: SkatingRecipe, device: torch.device, folder: Path) -> dict[str, int]:
    """The width of each encoder's tokens. A recipe for precomputed features has no encoders."""
    if recipe.features is None:
        return {"runs": recipe.model.mixer.width}
    write_pan(video := folder / "pan.mp4", seconds=2, height=720)
    extractor = SkatingExtractor(recipe.features, device)
    for _ in range(_REPEATS):
        [result] = extractor.extract([Recording(video, video.name, {}, {"pan": RoutineCut()})])
    assert isinstance(result, Extracted), result
    return {name: result.features[name].shape[1] for name in ("runs", "audio") if name in result.features}


def _random_routine(widths: dict[str, int], random: np.random.Generator) -> Features:
    grid = ClipGrid.covering(_ROUTINE_SECONDS)
    counts = {"runs": grid.clips.max() + 1, "audio": len(grid.clips)}
    tokens = {name: random.normal(size=(counts[name], widths[name])).astype(np.float16) for name in widths}
    return tokens | {"clips": grid.clips, "starts": grid.starts.astype(np.float32)}
