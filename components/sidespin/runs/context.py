"""A run as a step sees it: the records that its state refers to, and the keys of its results."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from sidespin.interface.samples import Sample, Scored
from sidespin.interface.settings import SportSettings
from sidespin.interface.sport import Sport
from sidespin.runs.records import (
    CHECKPOINTS,
    Evaluation,
    FoldScore,
    MetricHistory,
    Plan,
    Selection,
    SplitRecord,
    TrainedMember,
    TrainedModel,
)
from sidespin.runs.state import RunState
from sidespin.settings import Settings
from sidespin.sports import sport_named
from sidespin.storage import keys, open_store
from sidespin.storage.base import ObjectInfo, Store
from sidespin.storage.feature_cache import read_features
from sidespin.storage.records import Reference
from sidespin_models.errors import InputError
from sidespin_models.interface import Model
from sidespin_models.recipe import Recipe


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
        return self.sport.settings.from_stored(self.plan.settings)

    @cached_property
    def selection(self) -> Selection:
        assert self.state.selection, "validate comes first"
        return Selection.load(self.store, self.state.selection)

    @cached_property
    def recipe(self) -> Recipe:
        return self.sport.recipe.from_stored(self.selection.recipe)

    @cached_property
    def split_key(self) -> str:
        return keys.split_key(self.sport.name, self.selection.fingerprint, self.recipe, self.pinned.split)

    @cached_property
    def split_record(self) -> SplitRecord:
        return SplitRecord.load(self.store, self.split_key)

    @cached_property
    def training_key(self) -> str:
        return self.plan.training or keys.training_key(self.split_key, self.recipe, self.plan.attempt)

    @cached_property
    def training(self) -> TrainedModel:
        return TrainedModel.load(self.store, self.training_key)

    @cached_property
    def champions(self) -> dict[int, str]:
        """A model is not compared with itself."""
        return {version: name for version, name in self.plan.champions.items() if name != self.training_key}

    @cached_property
    def evaluation_key(self) -> str:
        return keys.evaluation_key(self.training_key, self.split_key, self.plan.champion, self.champions)

    @cached_property
    def gate_key(self) -> str:
        return keys.gate_key(self.evaluation_key, self.pinned.gate)

    def predict(self, model: Model, recipe: Recipe, samples: Sequence[Sample]) -> list[Scored]:
        """A model's answers for samples whose features are cached."""
        features = (read_features(self.store, key) for key in keys.feature_keys(recipe, samples))
        details = map(self.sport.dated_details, samples)
        try:
            return self.sport.scored(samples, model.predict(zip(features, details, strict=True)))
        except InputError as error:
            if len(samples) == 1:
                raise InputError(f"{samples[0].competition}/{samples[0].video}: {error}") from None
            for sample in samples:  # Alone, the one at fault is named.
                self.predict(model, recipe, [sample])
            raise

    def champion_recipes(self) -> Iterator[Recipe]:
        """Each champion sees the test set through its own preprocessing, if it takes this kind of input."""
        for training in TrainedModel.load_all(self.store, list(self.champions.values())):
            selection = Selection.load(self.store, training.selection)
            if selection.kind == self.selection.kind:
                yield self.sport.recipe.from_stored(selection.recipe)

    def progress(self) -> list[ObjectInfo]:
        """What the run's training has saved so far, or its search."""
        if self.plan.purpose == "tuning":
            return list(self.store.entries(f"{FoldScore.FOLDER}/{self.split_key}/"))
        folders = (f"{TrainedMember.FOLDER}/", f"{MetricHistory.FOLDER}/", CHECKPOINTS)
        return [saved for folder in folders for saved in self.store.entries(f"{folder}{self.training_key}/")]

    def references(self) -> Iterator[Reference]:
        """All that the run needs in order to finish, as a record's `references`."""
        yield from (Selection.key(str(self.state.selection)), Evaluation.key(self.evaluation_key))
        for recipe in (self.recipe, *self.champion_recipes()):
            yield from self.selection.feature_paths(recipe)
        if self.plan.purpose == "tuning":
            yield from (saved.key for saved in self.progress())
        elif self.store.exists(TrainedModel.key(self.training_key)):
            yield TrainedModel, self.training_key
        else:
            yield from (saved.key for saved in self.progress())
            members = TrainedMember.names(self.store, f"{self.training_key}/")
            for member in filter(None, TrainedMember.find_all(self.store, members)):
                yield from member.references(self.store)
