"""A run as a step sees it: what its ticket refers to, and the names under which its results are committed.

Each name hashes exactly what the result depends on, which is all that decides what is redone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from sidespin.hashing import digest
from sidespin.samples import Sample
from sidespin.settings import Settings
from sidespin.sports import sport_named
from sidespin.sports.interface import Sport
from sidespin.sports.settings import SportSettings
from sidespin.steps.records import Partition, Plan, Selection, Training
from sidespin.steps.ticket import Ticket
from sidespin.storage import open_store
from sidespin.storage.store import Store
from sidespin_models.recipe import Recipe

PARTITION_REVISION = 1
EVALUATION_REVISION = 1
GATE_REVISION = 1


def feature_names(recipe: Recipe, samples: Sequence[Sample]) -> list[str]:
    """Where the cache keeps each sample's features, as this recipe extracts them."""
    extraction = _extraction(recipe)
    return [digest(extraction, sample.files, sample.cut) for sample in samples]


def _extraction(recipe: Recipe) -> str:
    return digest(recipe.features, recipe.FEATURES_REVISION)


@dataclass(frozen=True)
class Run:
    settings: Settings
    ticket: Ticket

    @property
    def store(self) -> Store:
        return open_store(self.settings.store)

    @property
    def sport(self) -> Sport:
        return sport_named(self.ticket.sport)

    @cached_property
    def plan(self) -> Plan:
        return Plan.load(self.store, self.ticket.plan)

    @cached_property
    def pinned(self) -> SportSettings:
        """The sport's settings as they were when the run began."""
        return self.sport.settings.model_validate(self.plan.settings)

    @cached_property
    def selection(self) -> Selection:
        assert self.ticket.selection, "validate comes first"
        return Selection.load(self.store, self.ticket.selection)

    @cached_property
    def recipe(self) -> Recipe:
        return self.sport.recipe.model_validate(self.selection.recipe)

    @cached_property
    def partition_name(self) -> str:
        samples = self.sport.name, self.selection.fingerprint
        return digest(samples, _extraction(self.recipe), self.pinned.split, PARTITION_REVISION)

    @cached_property
    def partition(self) -> Partition:
        return Partition.load(self.store, self.partition_name)

    @cached_property
    def training_name(self) -> str:
        recipe = self.recipe, self.recipe.TRAINING_REVISION
        return self.plan.training or digest(self.partition_name, recipe, self.plan.attempt)

    @cached_property
    def training(self) -> Training:
        return Training.load(self.store, self.training_name)

    @cached_property
    def rivals(self) -> dict[int, str]:
        """A model is not compared with itself."""
        return {version: name for version, name in self.plan.rivals.items() if name != self.training_name}

    @cached_property
    def evaluation_name(self) -> str:
        rivals = self.plan.champion, self.rivals
        return digest(self.training_name, self.partition_name, rivals, EVALUATION_REVISION)

    @cached_property
    def judgement_name(self) -> str:
        return digest(self.evaluation_name, self.pinned.gate, GATE_REVISION)
