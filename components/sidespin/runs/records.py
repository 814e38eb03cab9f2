"""What the steps commit to the store. storage/keys.py derives the keys that they are stored under."""

import datetime
from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from sidespin.evaluation.results import EvaluationResults
from sidespin.evaluation.splits import Split
from sidespin.interface.checks import Check, Verdict
from sidespin.interface.samples import Footage, Quarantined, Sample
from sidespin.runs.state import RunState
from sidespin.settings import Compute
from sidespin.sports import sport_named
from sidespin.storage.base import Store
from sidespin.storage.blobs import BLOBS, BlobManifest
from sidespin.storage.feature_cache import feature_path
from sidespin.storage.keys import feature_keys
from sidespin.storage.records import Record, Reference
from sidespin_models.gpu.checks import PathCheck
from sidespin_models.interface import Json
from sidespin_models.recipe import Recipe

CHECKPOINTS = "runs/checkpoints/"


class Plan(Record, folder="runs/plans"):
    """Everything that could change while a run is under way."""

    purpose: Literal["schedule", "experiment", "evaluation", "reproduction", "tuning"]
    data_version: int
    settings: Json
    """The sport's section, resolved."""
    compute: Compute
    overrides: list[str] = []
    ledger_length: int = 0
    generation: int = Field(0, alias="era")
    """The ledger's last change of champion."""
    champion: int | None = None
    champions: dict[int, str] = Field({}, alias="rivals")
    """By version, the training of the champion and of the earlier ones that were not rolled back."""
    training: str | None = None
    """For an evaluation: the finished training to judge."""
    attempt: str | None = None
    """For a reproduction: makes its training a new one."""

    @property
    def recency(self) -> tuple[int, int]:
        """Orders plans by when they were pinned, without a clock."""
        return self.ledger_length, self.data_version


class Selection(Record, folder="runs/selections"):
    """The samples that a run uses."""

    kind: str
    recipe: Json
    """With every revision of pretrained weights pinned."""
    samples: list[Sample]
    fingerprint: str
    """A hash of the samples, without what cannot affect a model."""
    quarantined: list[Quarantined]
    held_back: dict[str, str]
    other_kinds: list[Quarantined]
    """Valid samples of another kind of input."""

    def feature_paths(self, recipe: Recipe) -> Iterator[str]:
        for key in feature_keys(recipe, self.samples):
            yield from (feature_path(key), UnusableSample.key(key))


class RunLease(Record, folder="runs/under-way", rebuildable=True):
    """A run that has work to do. While it is young, `gc` keeps all that the run may need."""

    state: RunState = Field(alias="ticket")


class UnusableSample(Record, folder="runs/unusable", rebuildable=True):
    """Stands in the feature cache for a sample whose file failed in extraction."""

    reason: str
    crashed_in: str | None = None
    """For a hang or a crash, where the machine may be to blame: the one split that goes without it."""


class SplitRecord(Record, folder="runs/partitions", rebuildable=True):
    split: Split
    left_out: list[Quarantined]
    """Samples that could not be extracted, and held-out copies of another sample."""
    near_duplicates: list[tuple[Footage, Footage]] = Field(alias="twins")
    """Pairs that show one performance."""


class TrainedMember(Record, folder="runs/members", rebuildable=True):
    """One finished member of one fit."""

    files: BlobManifest

    def references(self, store: Store) -> Iterator[Reference]:
        yield from (BLOBS + sha256 for sha256 in self.files.values())


class MetricHistory(Record, folder="runs/curves", rebuildable=True):
    """A member's metrics by epoch, so far."""

    epochs: dict[int, dict[str, float]] = {}
    checks: list[PathCheck] = []
    """Of the fast paths that its worker has tried."""


class TrainedModel(Record, folder="runs/trainings"):
    REMEDY = "Restore it from a backup. If it has no version yet, delete it and start the run again."

    plan: str
    selection: str
    split_key: str = Field(alias="partition")
    bundle: BlobManifest
    smoke_test: BlobManifest = Field(alias="probe")
    """One sample's features, and the answer that the served fit must give for them."""
    served: Literal["measured", "refit"]
    served_because: str
    metrics: dict[str, float]
    """The measured fit's, on its own test set."""
    curves: dict[str, MetricHistory]
    """By `<fit>/<member>`."""
    software: dict[str, str]
    finished: datetime.datetime

    def references(self, store: Store) -> Iterator[Reference]:
        yield from (Plan.key(self.plan), Selection.key(self.selection), SplitRecord.key(self.split_key))
        yield from (BLOBS + sha256 for sha256 in (*self.bundle.values(), *self.smoke_test.values()))
        selection, sport = Selection.load(store, self.selection), sport_named(self.plan.partition("/")[0])
        yield from selection.feature_paths(sport.recipe.from_stored(selection.recipe))


class Evaluation(Record, folder="runs/evaluations", rebuildable=True):
    results: EvaluationResults = Field(alias="contest")
    metrics: dict[str, float]
    drift: dict[str, dict[str, float]]
    """For `train` and `test`, each competition's root-mean-square z-score against the training features."""


class FoldScore(Record, folder="runs/tuning", rebuildable=True):
    """How one trial of a search did on one fold."""

    losses: dict[str, float] = {}
    """Each competition's mean."""
    metrics: dict[str, float] = {}
    error: str | None = None
    """Why these settings gave no model."""


class TuningCopies(Record, folder=FoldScore.FOLDER, rebuildable=True):
    """The samples that searches on one split leave out, as they repeat an earlier one."""

    contents: list[str]


class GateResult(Record, folder="runs/judgements", rebuildable=True):
    verdict: Verdict
    checks: list[Check]
