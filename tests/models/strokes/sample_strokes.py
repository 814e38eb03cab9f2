"""Small recipes and rendered clips."""

import torch

from sidespin.settings.load import merged
from sidespin_models.interface import Recording
from sidespin_models.strokes import synthetic
from sidespin_models.strokes.sample import StrokeCut
from sidespin_models.strokes.settings import PROFILES, StrokesRecipe

CPU = torch.device("cpu")


def sample_recipe(**changes):
    return StrokesRecipe.model_validate(merged(merged(PROFILES["cpu"], synthetic.SETTINGS), changes))


def recording(video, pose=True, **cuts):
    sidecars = {"pose": video.with_suffix(".pose.npy")} if pose else {}
    cuts = {key: StrokeCut(**cut) for key, cut in cuts.items()}
    return Recording(video, video.name, sidecars, cuts or {video.stem: StrokeCut()})


def accuracy(answers, examples, member=None):
    distributions = [answer.members[member] if member else answer.probabilities for answer in answers]
    predicted = [max(distribution, key=distribution.get) for distribution in distributions]
    hits = [label == example.targets.label for label, example in zip(predicted, examples, strict=True)]
    return sum(hits) / len(hits)
