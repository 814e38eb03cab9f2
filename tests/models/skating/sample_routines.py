"""Small made-up features, and a whole fit on them through the family's own functions."""

import datetime

import numpy as np
import torch
from safetensors.numpy import save_file

from sidespin_models.interface import Example, TrainingData
from sidespin_models.skating import family
from sidespin_models.skating.sample import RoutineDetails, RoutineScores
from sidespin_models.skating.settings import SkatingRecipe
from sidespin_models.training.context import TrainContext

CPU = torch.device("cpu")
DETAILS = RoutineDetails(discipline="women", segment="short")


def recipe_of(epochs=3, share=0.5, seeds=1, model=None, **training):
    training = {"epochs": epochs, "rate": 1e-2, "dropout": 0.1, "keep": "last"} | training
    usual = {"mixer": {"width": 16, "knots": 4}, "training": training, "ridge": {"share": share}}
    return SkatingRecipe(model=usual | {"seeds": seeds} | (model or {}))


def from_video(random, clips=5, width=12, sound=True):
    indices = (6.25 * np.arange(clips)).round().astype(np.int32)[:, None] + np.arange(15, dtype=np.int32)
    features = {
        "runs": random.normal(size=(indices.max() + 1, width)).astype(np.float16),
        "clips": indices,
        "starts": 2 * np.arange(clips, dtype=np.float32),
    }
    return features | ({"audio": random.normal(size=(clips, 6)).astype(np.float16)} if sound else {})


def examples_of(folder, routines, date=datetime.date(2024, 1, 1)):
    """`routines` are pairs of features and targets."""
    folder.mkdir(parents=True, exist_ok=True)
    examples = []
    for number, (features, targets) in enumerate(routines):
        save_file(features, folder / f"{number}.safetensors")
        examples.append(
            Example(folder / f"{number}.safetensors", RoutineScores(**targets), DETAILS, "cup", date)
        )
    return examples


def fitted(folder, routines, recipe, device=CPU):
    return fit_on(folder, TrainingData(examples_of(folder / "features", routines), []), recipe, device)


def fit_on(folder, data, recipe, device=CPU):
    members = {member: folder / member for member in family.members(recipe, data)}
    for member, out in members.items():
        family.train(member, recipe, data, TrainContext(device), out)
    family.assemble(members, recipe, data, device, folder / "fit")
    return family.load(folder / "fit", recipe, device)


def predicted(fit, routines, score):
    return np.array(
        [getattr(answer.scores, score) for answer in fit.predict((f, RoutineDetails()) for f, _ in routines)]
    )


def explained(fit, routines, score):
    """The share of a score's variance that the fit explains."""
    truth = np.array([targets[score] for _, targets in routines])
    return 1 - np.mean((predicted(fit, routines, score) - truth) ** 2) / truth.var()
