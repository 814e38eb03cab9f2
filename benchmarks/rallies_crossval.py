"""Finds the strokes of matches that are held out, beside a blind metronome, with the default settings.

python -m benchmarks.rallies_crossval FOLDER [--no-play VIDEO...]

FOLDER holds a folder for each match. Features and networks are cached: empty the cache after changing code.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch

from benchmarks.fisv_data import print_table
from benchmarks.rallies_data import FeatureCache, idle_tables
from sidespin.hashing import digest
from sidespin.interface.samples import Labelled, Scored
from sidespin.interface.sport import Sport
from sidespin.sports.rallies import RALLIES, metrics
from sidespin_models.interface import Example, Features, TrainingData
from sidespin_models.rallies import family
from sidespin_models.rallies.ensemble import RallyEnsemble
from sidespin_models.rallies.features.extraction import RATE, SHAPES
from sidespin_models.rallies.prediction import RallyPrediction
from sidespin_models.rallies.sample import RallyCut, RallyDetails, RallyTargets
from sidespin_models.rallies.settings import RalliesRecipe
from sidespin_models.recipe import Recipe
from sidespin_models.training.context import TrainContext
from sidespin_models.training.dataset import load_features

CPU = torch.device("cpu")
CACHE = Path.home() / ".cache/sidespin/rallies-crossval"
FOLDS = 3


def matches_in(folder: Path) -> list[Path]:
    return sorted(sheet.parent for sheet in folder.glob("*/labels.csv"))


def fit(sport: Sport, recipe: Recipe, examples: Sequence[Example], cache: Path) -> Path:
    """The folder of the assembled model."""
    data, members = TrainingData(examples, []), {}
    for member in sport.family.members(recipe, data):
        key = digest(member, recipe.for_member(member), [each.features.name for each in examples])
        folder = members[member] = cache / key
        folder.mkdir(parents=True, exist_ok=True)
        if not any(folder.iterdir()):
            sport.family.train(member, recipe, data, TrainContext(CPU), folder)
    out = cache / digest(members)
    out.mkdir(exist_ok=True)
    sport.family.assemble(members, recipe, data, CPU, out)
    return out


def joined(examples: Sequence[Example]) -> tuple[Features, RallyTargets]:
    """The videos as one, in which no clip's end shows but as a cut."""
    parts, strokes, seconds = [load_features(each.features) for each in examples], [], 0.0
    for example, part in zip(examples, parts, strict=True):
        shift = seconds - part["span"][0]
        strokes += [one.model_copy(update={"time": one.time + shift}) for one in example.targets.strokes]
        seconds += len(part["end_on"]) / RATE
    features = {name: np.concatenate([part[name] for part in parts]) for name in SHAPES}
    return features | {"span": np.array([0, seconds])}, RallyTargets(strokes=tuple(strokes), seconds=seconds)


def held_out(
    model: RallyEnsemble, train: Sequence[Example], test: Sequence[Example]
) -> dict[str, list[Scored]]:
    """By row of the table."""

    def scored(features: Features, targets: RallyTargets, match: str) -> Scored:
        [answer] = model.predict([(features, RallyDetails())])
        return _scored(match, targets, answer)

    def each_video(change: Callable[[Features], Features]) -> list[Scored]:
        return [scored(change(load_features(one.features)), one.targets, one.competition) for one in test]

    learnt, tested = (
        [Labelled(one.competition, "", "", RallyCut(), one.targets, one.details) for one in part]
        for part in (train, test)
    )
    ticks = metrics.baseline(learnt, tested)
    return {
        "metronome": [
            _scored(one.competition, one.targets, its) for one, its in zip(test, ticks, strict=True)
        ],
        "sidespin": each_video(lambda features: features),
        "with the sound off": each_video(lambda features: features | {"sound": 0 * features["sound"]}),
        "with the clips joined": [scored(*joined(test), "")],
    }


def _scored(match: str, targets: RallyTargets, answer: RallyPrediction) -> Scored:
    return Scored(match, "", "", RallyCut(), targets, None, answer)


def strokes_without_play(models: Sequence[RallyEnsemble], name: str, examples: Sequence[Example]) -> dict:
    """Every fold's model sees all of the footage."""
    samples = [(load_features(each.features), each.details) for each in examples]
    counts = [sum(len(answer.strokes) for answer in model.predict(samples)) for model in models]
    minutes = sum(each.targets.seconds for each in examples) / 60
    return {"no play": name, "minutes": minutes, "by fold": counts, "a minute": np.mean(counts) / minutes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--no-play", type=Path, nargs="+", default=[], metavar="VIDEO")
    parser.add_argument("--folds", type=int, default=FOLDS)
    parser.add_argument("--settings", default="{}", help='JSON, such as {"features": {"tracking": null}}')
    parser.add_argument("--cache", type=Path, default=CACHE)
    arguments = parser.parse_args()

    recipe = RalliesRecipe.model_validate_json(arguments.settings)
    cache = FeatureCache(recipe, arguments.cache)
    matches = matches_in(arguments.folder)
    examples = [example for match in matches for example in cache.match(match)]
    rows: dict[str, list[Scored]] = defaultdict(list)
    models = []
    for fold in range(arguments.folds):
        names = [match.name for match in matches[fold :: arguments.folds]]
        train = [each for each in examples if each.competition not in names]
        models.append(family.load(fit(RALLIES, recipe, train, arguments.cache), recipe, CPU))
        test = [each for each in examples if each.competition in names]
        for row, scored in held_out(models[-1], train, test).items():
            rows[row] += scored
    for match in matches:
        rows[f"only {match.name}"] = [each for each in rows["sidespin"] if each.competition == match.name]
    print_table([{"": row, **metrics.compute(scored)} for row, scored in rows.items()])

    if arguments.no_play:
        footage = defaultdict(list)
        made = [pair for match in matches for pair in idle_tables(match, arguments.cache)]
        for name, path in [*((path.parent.name, path) for path in arguments.no_play), *made]:
            footage[name].append(cache.example(path, []))
        print_table([strokes_without_play(models, name, videos) for name, videos in footage.items()])


if __name__ == "__main__":
    main()
