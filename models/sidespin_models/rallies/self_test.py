"""Extracts a rendered rally and trains on it briefly, at the recipe's own sizes."""

import datetime
from pathlib import Path

import torch
from safetensors.numpy import save_file

from sidespin_models.interface import Example, Extracted, Recording
from sidespin_models.rallies import synthetic
from sidespin_models.rallies.features.extraction import RallyExtractor
from sidespin_models.rallies.sample import RallyCut, RallyDetails, RallyTargets
from sidespin_models.rallies.settings import RalliesRecipe
from sidespin_models.rallies.training.train import train_network
from sidespin_models.training.context import TrainContext

_REPEATS = 3


def self_test(recipe: RalliesRecipe, device: torch.device, folder: Path) -> None:
    targets = RallyTargets(strokes=synthetic.render_video(video := folder / "rally.mp4", seed=0))
    recording = Recording(video, video.name, {}, {video.name: RallyCut()})
    [result] = RallyExtractor(recipe.features, device).extract([recording])
    assert isinstance(result, Extracted), result
    save_file(result.features, path := folder / "rally.safetensors")
    example = Example(path, targets, RallyDetails(), "self-test", datetime.date.min)
    training = recipe.model.training.model_copy(update={"epochs": _REPEATS})
    train_network([example], recipe.model.model_copy(update={"training": training}), TrainContext(device), 0)
