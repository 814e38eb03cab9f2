"""Small recipes and rendered clips."""

from dataclasses import replace

import torch

from sidespin.settings.load import merged
from sidespin_models.interface import Recording
from sidespin_models.strokes import family, synthetic
from sidespin_models.strokes.sample import StrokeCut
from sidespin_models.strokes.settings import PROFILES, StrokesRecipe
from sidespin_models.training.context import TrainContext
from sidespin_models.training.dataset import load_features

CPU = torch.device("cpu")


def sample_recipe(**changes):
    return StrokesRecipe.model_validate(merged(merged(PROFILES["cpu"], synthetic.SETTINGS), changes))


def recording(video, pose=True, **cuts):
    sidecars = {"pose": video.with_suffix(".pose.npy")} if pose else {}
    cuts = {key: StrokeCut(**cut) for key, cut in cuts.items()}
    return Recording(video, video.name, sidecars, cuts or {video.stem: StrokeCut()})


def fit(recipe, data, device, folder):
    """Train every member and assemble them. For a refit, `data.measured` is an earlier call's folder."""

    def training_data(part):
        (folder / part).mkdir(parents=True)
        return replace(data, measured=data.measured and data.measured / part)

    members = {name: folder / name for name in family.members(recipe, data)}
    for name, out in members.items():
        family.train(name, recipe, training_data(name), TrainContext(device), out)
    family.assemble(members, recipe, training_data("fit"), device, folder / "fit")
    return family.load(folder / "fit", recipe, device)


def predict(model, examples):
    return model.predict((load_features(example.features), example.details) for example in examples)


def accuracy(answers, examples, member=None):
    distributions = [answer.members[member] if member else answer.probabilities for answer in answers]
    predicted = [max(distribution, key=distribution.get) for distribution in distributions]
    hits = [label == example.targets.label for label, example in zip(predicted, examples, strict=True)]
    return sum(hits) / len(hits)
