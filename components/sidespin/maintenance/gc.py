"""Finds what nothing needs. Whatever is not known to be garbage is kept."""

import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain

from sidespin.data.dvc import REMOTE
from sidespin.data.versions import DataVersion
from sidespin.registry.ledger import LedgerEntry
from sidespin.runs.context import RunContext
from sidespin.runs.records import (
    CHECKPOINTS,
    Evaluation,
    MetricHistory,
    RunLease,
    Selection,
    TrainedMember,
    TrainedModel,
    UnusableSample,
)
from sidespin.settings import Settings
from sidespin.storage import open_store
from sidespin.storage.base import ObjectInfo, Store
from sidespin.storage.blobs import BLOBS
from sidespin.storage.feature_cache import FEATURES
from sidespin.storage.local import UNFINISHED
from sidespin.storage.records import Reference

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
    needed = _reachable(store, _roots(settings, now))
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


def _roots(settings: Settings, now: float) -> Iterator[Reference]:
    """Every data version, every ledger entry, and the runs that are under way."""
    store = open_store(settings.store)
    yield from ((kind, name) for kind in (DataVersion, LedgerEntry) for name in kind.names(store))
    began = {lease.key: lease.changed for lease in store.entries(f"{RunLease.FOLDER}/")}
    for name in RunLease.names(store):
        run = RunContext(settings, RunLease.load(store, name).state)
        last_sign = max([began.get(RunLease.key(name), now), *(saved.changed for saved in run.progress())])
        if now - last_sign <= ABANDONED:
            yield from (RunLease.key(name), *run.references())


def _reachable(store: Store, roots: Iterable[Reference]) -> set[str]:
    """A record that is missing or damaged stops the search, as nothing then tells what it needs."""
    found, waiting = set(), set(roots)
    while waiting:
        found |= waiting
        with ThreadPoolExecutor(16) as pool:
            records = (each for each in waiting if not isinstance(each, str))
            further = pool.map(lambda each: list(each[0].load(store, each[1]).references(store)), records)
            waiting = set(chain.from_iterable(further)) - found
    return {each if isinstance(each, str) else each[0].key(each[1]) for each in found}
