"""A run as a step sees it: what its state refers to, and the names under which its results are committed.

Each name hashes exactly what the result depends on, which is all that decides what is redone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from sidespin.hashing import digest
from sidespin.interface.samples import Sample
from sidespin.interface.settings import SportSettings
from sidespin.interface.sport import Sport
from sidespin.runs.records import Plan, Selection, SplitRecord, TrainedModel
from sidespin.runs.state import RunState
from sidespin.settings import Settings
from sidespin.sports import sport_named
from sidespin.storage import open_store
from sidespin.storage.base import Store
from sidespin_models.recipe import Recipe

SPLIT_REVISION = 1
EVALUATION_REVISION = 1
GATE_REVISION = 1


def feature_keys(recipe: Recipe, samples: Sequence[Sample]) -> list[str]:
    """Where the cache keeps each sample's features, as this recipe extracts them."""
    extraction = _extraction(recipe)
    return [digest(extraction, sample.files, sample.cut) for sample in samples]


def _extraction(recipe: Recipe) -> str:
    return digest(recipe.features, recipe.FEATURES_REVISION)


@dataclass(frozen=True)
class RunContext:
    settings: Settings
    state: RunState

    @property
    def store(self) -> Store:
        return open_store(self.settings.store)

    @property
    def sport(self) -> Sport:
        return sport_named(self.state.sport)

    @cached_property
    def plan(self) -> Plan:
        return Plan.load(self.store, self.state.plan)

    @cached_property
    def pinned(self) -> SportSettings:
        """The sport's settings as they were when the run began."""
        return self.sport.settings.model_validate(self.plan.settings)

    @cached_property
    def selection(self) -> Selection:
        assert self.state.selection, "validate comes first"
        return Selection.load(self.store, self.state.selection)

    @cached_property
    def recipe(self) -> Recipe:
        return self.sport.recipe.model_validate(self.selection.recipe)

    @cached_property
    def split_key(self) -> str:
        samples = self.sport.name, self.selection.fingerprint
        return digest(samples, _extraction(self.recipe), self.pinned.split, SPLIT_REVISION)

    @cached_property
    def split_record(self) -> SplitRecord:
        return SplitRecord.load(self.store, self.split_key)

    @cached_property
    def training_key(self) -> str:
        recipe = self.recipe, self.recipe.TRAINING_REVISION
        return self.plan.training or digest(self.split_key, recipe, self.plan.attempt)

    @cached_property
    def training(self) -> TrainedModel:
        return TrainedModel.load(self.store, self.training_key)

    @cached_property
    def champions(self) -> dict[int, str]:
        """A model is not compared with itself."""
        return {version: name for version, name in self.plan.champions.items() if name != self.training_key}

    @cached_property
    def evaluation_key(self) -> str:
        champions = self.plan.champion, self.champions
        return digest(self.training_key, self.split_key, champions, EVALUATION_REVISION)

    @cached_property
    def gate_key(self) -> str:
        return digest(self.evaluation_key, self.pinned.gate, GATE_REVISION)
