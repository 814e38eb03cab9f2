"""A small recipe, and what the tests do with it."""

import numpy as np
import torch

from sidespin.settings.load import merged
from sidespin_models.interface import Recording, TrainingData
from sidespin_models.rallies import family, synthetic
from sidespin_models.rallies.features.extraction import SHAPES
from sidespin_models.rallies.matching import f1_score, match_times
from sidespin_models.rallies.sample import RallyCut
from sidespin_models.rallies.settings import RalliesRecipe
from sidespin_models.training.context import TrainContext

CPU = torch.device("cpu")


def sample_recipe(**changes):
    return RalliesRecipe.model_validate(merged(synthetic.SETTINGS, changes))


def extract(video, **cut):
    [result] = family.extractor(sample_recipe(), CPU).extract(
        [Recording(video, video.name, {}, {"key": RallyCut(**cut)})]
    )
    return result


def fit(examples, folder, device=CPU, **changes):
    recipe, data = sample_recipe(**changes), TrainingData(examples, [])
    members = {member: folder / member for member in family.members(recipe, data)}
    for member, out in members.items():
        out.mkdir()
        family.train(member, recipe, data, TrainContext(device), out)
    family.assemble(members, recipe, data, device, folder)
    return family.load(folder, recipe, device)


def random_features(steps, seed=0):
    random = np.random.default_rng(seed)
    features = {name: random.uniform(0.1, 1, (steps, *shape)).astype("f4") for name, shape in SHAPES.items()}
    features["keypoints"][:, 1, :, 0] += 0.3
    return features


def score(answers, labelled):
    """F1, and the share of the hits that have the right side."""
    sides = []
    for answer, strokes in zip(answers, labelled, strict=True):
        pairs = match_times([one.time for one in answer.strokes], [one.time for one in strokes])
        sides += [answer.strokes[ours].side == strokes[theirs].side for ours, theirs in pairs]
    found = sum(len(answer.strokes) for answer in answers)
    return f1_score(len(sides), found, sum(map(len, labelled))), np.mean(sides)
