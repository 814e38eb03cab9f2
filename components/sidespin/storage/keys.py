"""The keys under which results are stored. Each hashes exactly what its result depends on.

That alone decides what is redone, and what `gc` keeps, so a key must not move when the code around it does.
Raise a revision when a change to the code changes that step's results.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from itertools import chain

import yaml

from sidespin.hashing import digest
from sidespin.interface.samples import Sample
from sidespin_models.recipe import Recipe, Section

VALIDATION_REVISION = 2
SPLIT_REVISION = 2
EVALUATION_REVISION = 2
GATE_REVISION = 2
TUNING_REVISION = 1

_SAMPLE_FIELDS = {
    "competition",
    "date",
    "video",
    "content",
    "files",
    "kind",
    "cut",
    "targets",
    "details",
    "reading",
}


def inspection_key(md5: str, is_array: bool, is_pose_file: bool) -> str:
    return digest(md5, is_array, is_pose_file, VALIDATION_REVISION)


def validation_key(snapshot: str, rules: Section, labels_revision: int) -> str:
    return digest(snapshot, _hashed(rules, "labels"), labels_revision, VALIDATION_REVISION)


def samples_key(samples: Sequence[Sample]) -> str:
    """Leaves out what cannot affect a model, such as the line that a sample stands on."""
    return digest([sample.model_dump(mode="json", include=_SAMPLE_FIELDS) for sample in samples])


def extraction_key(recipe: Recipe) -> str:
    return digest(_hashed(recipe.features, "features"), 1)


def feature_keys(recipe: Recipe, samples: Sequence[Sample]) -> list[str]:
    """Each sample's features, as this recipe extracts them."""

    @cache
    def extraction(given: tuple[str, ...], short_side: int | None) -> str:
        used = recipe.for_given(given)
        return extraction_key(used.for_picture(short_side) if short_side else used)

    def given_in(sample: Sample) -> tuple[str, ...]:
        return (*sample.files, *(name for name, value in sample.cut.items() if value is not None))

    return [
        digest(
            extraction(given_in(sample), sample.short_side),
            sample.files,
            sample.cut,
            *([sample.reading] if sample.reading > 1 else []),
        )
        for sample in samples
    ]


def split_key(sport: str, samples: str, recipe: Recipe, settings: Section) -> str:
    """The features count, as they tell which samples are unreadable or near-duplicates."""
    return digest((sport, samples), extraction_key(recipe), _hashed(settings, "split"), SPLIT_REVISION)


def training_key(split: str, recipe: Recipe, attempt: str | None) -> str:
    return digest(split, (_hashed(recipe, ""), recipe.TRAINING_REVISION), attempt)


def evaluation_key(training: str, split: str, champion: int | None, champions: Mapping[int, str]) -> str:
    return digest(training, split, (champion, champions), EVALUATION_REVISION)


def gate_key(evaluation: str, policy: Section) -> str:
    return digest(evaluation, _hashed(policy, "gate"), GATE_REVISION)


def trial_key(split: str, recipe: Recipe, folds: int, refit: bool) -> str:
    return digest(training_key(split, recipe, None), folds, refit, EVALUATION_REVISION, TUNING_REVISION)


def answer_key(sample: Sample) -> str:
    """Names the footage that was answered, so that the answer outlives a correction of its row."""
    return digest(sample.files, sample.cut)


def answers_key(sport: str, version: int, live: bool, samples: Sequence[str]) -> str:
    return f"{sport}/{digest(version, live, samples)}"


def alerts_key(sport: str, competition: str, version: int, loss: float) -> str:
    """The loss stands for the labels: changed ones that still alarm are told again."""
    return f"{sport}/{digest(competition, version, round(loss, 6))}"


@cache
def first_settings() -> dict[str, list[str]]:
    """By sport, the dotted names of the settings that its first release had. They are always hashed."""
    return yaml.safe_load(files(__package__).joinpath("first_settings.yaml").read_text())


def _hashed(value: object, path: str) -> object:
    """Settings as they are hashed: a later one is left out for as long as it changes nothing."""
    if not isinstance(value, Section):
        return value
    first, fields = set(chain([""], *first_settings().values())), type(value).model_fields
    paths = {name: f"{path}.{name}".lstrip(".") for name in fields}
    # All that a later section came with is hashed, as its defaults may change.
    unmarked = {name: fields[name].default for name in fields if path in first and paths[name] not in first}
    without_effect = (unmarked | value.added_settings()).items()
    return {name: _hashed(each, paths[name]) for name, each in value if (name, each) not in without_effect}
