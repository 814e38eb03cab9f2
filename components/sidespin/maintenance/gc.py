"""Finds what nothing needs. Whatever is not known to be garbage is kept."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from sidespin.data.dvc import REMOTE, object_key
from sidespin.data.versions import DataVersion, Snapshot
from sidespin.registry.ledger import read_ledger
from sidespin.runs.context import RunContext, feature_keys
from sidespin.runs.records import (
    Evaluation,
    MetricHistory,
    RunLease,
    Selection,
    TrainedMember,
    TrainedModel,
    UnusableSample,
)
from sidespin.settings import Settings
from sidespin.sports import SPORTS
from sidespin.storage import open_store
from sidespin.storage.base import ObjectInfo, Store
from sidespin.storage.blobs import BLOBS
from sidespin.storage.feature_cache import FEATURES, feature_path
from sidespin.storage.local import UNFINISHED
from sidespin.training.members import CHECKPOINTS

DAY = 24 * 3600
GRACE = DAY
"""Nothing younger is touched: it may belong to an upload or a commit that is under way."""
ABANDONED = 14 * DAY
"""A run that began this long ago and has saved no progress since is over."""

_KINDS = {
    f"{REMOTE}/": "uploads that no data version holds",
    FEATURES: "features",
    f"{UnusableSample.FOLDER}/": "features",
    BLOBS: "weights",
    CHECKPOINTS: "checkpoints",
    **{
        f"{kind.FOLDER}/": "run records"
        for kind in (Selection, TrainedMember, MetricHistory, TrainedModel, Evaluation, RunLease)
    },
}


@dataclass(frozen=True)
class Garbage:
    kind: str
    entry: ObjectInfo


def find_garbage(settings: Settings, now: float | None = None) -> list[Garbage]:
    store, now = open_store(settings.store), now or time.time()
    entries = list(store.entries(""))  # Listed first, so that they lack what a run adds meanwhile.
    needed = {*_data(store), *_runs(settings, entries, now), *_versions(settings)}
    garbage = []
    for entry in entries:
        kind = next((kind for prefix, kind in _KINDS.items() if entry.key.startswith(prefix)), None)
        kind = "half-written files" if UNFINISHED in entry.key else kind
        if kind and entry.key not in needed and now - entry.changed > GRACE:
            garbage.append(Garbage(kind, entry))
    return garbage


def free(settings: Settings, shown: list[Garbage], now: float | None = None) -> list[Garbage]:
    """Delete the shown entries that are garbage still: a run may have begun while a person looked."""
    store, agreed = open_store(settings.store), set(shown)
    garbage = [item for item in find_garbage(settings, now) if item in agreed]
    # What refers to something goes before it, so that an interruption leaves no dangling record.
    for item in sorted(
        garbage, key=lambda item: (RunLease.FOLDER not in item.entry.key, item.kind != "run records")
    ):
        store.delete(item.entry.key)
    return garbage


def _data(store: Store) -> Iterator[str]:
    """Every data version stays whole."""
    versions = DataVersion.load_all(store, DataVersion.names(store))
    yield from (object_key(version.pointer.md5) for version in versions if version.pointer)
    sport_data = [holding for version in versions for holding in version.sports.values()]
    names = {listing.snapshot for holding in sport_data for listing in holding.competitions.values()}
    for snapshot in Snapshot.load_all(store, list(names)):
        yield from (object_key(file.md5) for file in snapshot.files.values())


def _versions(settings: Settings) -> Iterator[str]:
    store = open_store(settings.store)
    for sport in SPORTS:
        for candidate in read_ledger(store, sport).candidates.values():
            training = TrainedModel.load(store, candidate.training)
            yield from _training(candidate.training, training)
            yield from _features(sport, Selection.load(store, training.selection))


def _runs(settings: Settings, entries: list[ObjectInfo], now: float) -> Iterator[str]:
    store = open_store(settings.store)
    changed = {entry.key: entry.changed for entry in entries}
    for name in RunLease.names(store):
        run = RunContext(settings, RunLease.load(store, name).state)
        own = tuple(
            f"{folder}/{run.training_key}/"
            for folder in (TrainedMember.FOLDER, MetricHistory.FOLDER, CHECKPOINTS[:-1])
        )
        progress = [key for key in changed if key.startswith(own)]
        if now - max(changed.get(key, now) for key in [RunLease.key(name), *progress]) > ABANDONED:
            continue
        yield from (
            RunLease.key(name),
            Selection.key(str(run.state.selection)),
            Evaluation.key(run.evaluation_key),
        )
        yield from _features(run.sport.name, run.selection)
        for rival in run.champions.values():
            recipe = Selection.load(store, TrainedModel.load(store, rival).selection).recipe
            yield from _features(run.sport.name, run.selection.model_copy(update={"recipe": recipe}))
        if training := TrainedModel.find(store, run.training_key):
            yield from _training(run.training_key, training)
        else:
            yield from progress
            for member in TrainedMember.find_all(store, TrainedMember.names(store, f"{run.training_key}/")):
                yield from (BLOBS + sha256 for sha256 in (member.files.values() if member else ()))


def _training(name: str, training: TrainedModel) -> Iterator[str]:
    yield from (TrainedModel.key(name), Selection.key(training.selection))
    yield from (BLOBS + sha256 for sha256 in (*training.bundle.values(), *training.smoke_test.values()))


def _features(sport: str, selection: Selection) -> Iterator[str]:
    for name in feature_keys(SPORTS[sport].recipe.model_validate(selection.recipe), selection.samples):
        yield from (feature_path(name), UnusableSample.key(name))
