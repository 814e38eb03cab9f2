"""Finds what nothing needs. Whatever is not known to be garbage is kept."""

import logging
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain

from sidespin.data.dvc import NO_FILES, REMOTE, object_key
from sidespin.data.snapshots import IngestLease
from sidespin.data.versions import DataVersion
from sidespin.registry.ledger import LedgerEntry
from sidespin.runs.context import RunContext
from sidespin.runs.records import (
    CHECKPOINTS,
    Evaluation,
    FoldScore,
    MetricHistory,
    RunLease,
    Selection,
    TrainedMember,
    TrainedModel,
    UnusableSample,
)
from sidespin.settings import Settings
from sidespin.storage import open_store
from sidespin.storage.base import ObjectInfo, ReadOnlyStore, Store
from sidespin.storage.blobs import BLOBS
from sidespin.storage.feature_cache import FEATURES
from sidespin.storage.local import UNFINISHED
from sidespin.storage.records import Reference

log = logging.getLogger(__name__)

DAY = 24 * 3600
GRACE = DAY
"""Nothing younger is touched: it may belong to an upload or a commit that is under way."""
ABANDONED = 14 * DAY
"""A run that began this long ago and has saved no progress since is over."""

_ASIDE = ".being-freed"
_KINDS = {
    f"{REMOTE}/": "uploads that no data version holds",
    FEATURES: "features",
    f"{UnusableSample.FOLDER}/": "features",
    BLOBS: "weights",
    CHECKPOINTS: "checkpoints",
    f"{FoldScore.FOLDER}/": "scores of earlier searches",
    **{
        f"{kind.FOLDER}/": "run records"
        for kind in (Selection, TrainedMember, MetricHistory, TrainedModel, Evaluation, RunLease, IngestLease)
    },
}


@dataclass(frozen=True)
class Garbage:
    kind: str
    entry: ObjectInfo


def find_garbage(settings: Settings, now: float | None = None) -> list[Garbage]:
    store, now = ReadOnlyStore(open_store(settings.store)), now or time.time()
    entries = list(store.entries(""))  # Listed first, so that they lack what a run adds meanwhile.
    # Before the data versions are read, so that an ingestion shows as one or the other.
    leases = {each.key for each in store.entries(f"{IngestLease.FOLDER}/") if now - each.changed <= ABANDONED}
    needed = leases | _reachable(store, _roots(settings, store, now))
    if leases:
        needed |= {entry.key for entry in entries if entry.key.startswith(f"{REMOTE}/")}
    garbage = []
    for entry in entries:
        kind = next((kind for prefix, kind in _KINDS.items() if entry.key.startswith(prefix)), None)
        kind = "half-written files" if UNFINISHED in entry.key else kind
        if kind and entry.key not in needed and now - entry.changed > GRACE:
            garbage.append(Garbage(kind, entry))
    return garbage


def free(settings: Settings, shown: list[Garbage], now: float | None = None) -> list[Garbage]:
    """Delete the shown entries that are garbage still: a run may have begun while a person looked.

    Work that begins later may still count on a file that it finds. So the files are first moved aside, and
    are put back if any has begun by then. Work that begins after that does not find them, and makes them.
    """
    store, agreed = open_store(settings.store), set(shown)
    put_back(store)
    before = _activity(store)
    garbage = [item for item in find_garbage(settings, now) if item in agreed]
    # What refers to something goes before it, so that no record that is found dangles.
    garbage.sort(key=lambda item: (RunLease.FOLDER not in item.entry.key, item.kind != "run records"))
    keys = [item.entry.key for item in garbage]
    try:
        for key in keys:
            store.move(key, key + _ASIDE)
        if not _activity(store) <= before:
            log.warning("Nothing was freed, as an `add` or a run began meanwhile. Try again in a day.")
            return []
        for key in keys:
            store.delete(key + _ASIDE)
        return garbage
    finally:
        put_back(store)


def put_back(store: Store) -> None:
    """Return the files that are aside, also those of a `gc` that was killed."""
    for aside in [entry.key for entry in store.entries("") if entry.key.endswith(_ASIDE)]:
        if store.exists(aside.removesuffix(_ASIDE)):
            store.delete(aside)
        else:
            store.move(aside, aside.removesuffix(_ASIDE))


def _activity(store: Store) -> set[ObjectInfo]:
    """Grows whenever work begins or commits. Leases come first: one that has ended has committed."""
    kinds = (IngestLease, RunLease, DataVersion, LedgerEntry)
    entries = (entry for kind in kinds for entry in store.entries(f"{kind.FOLDER}/"))
    return {entry for entry in entries if entry.key.endswith(".json")}


def _roots(settings: Settings, store: Store, now: float) -> Iterator[Reference]:
    """Every data version, every ledger entry, and the runs that are under way."""
    began = {lease.key: lease.changed for lease in store.entries(f"{RunLease.FOLDER}/")}
    for name in RunLease.names(store):
        if lease := RunLease.find(store, name):
            run = RunContext(settings, lease.state)
            signs = [began.get(RunLease.key(name), now), *(saved.changed for saved in run.progress())]
            if now - max(signs) <= ABANDONED:
                yield from (RunLease.key(name), *run.references())
    yield object_key(NO_FILES.md5)
    yield from ((kind, name) for kind in (DataVersion, LedgerEntry) for name in kind.names(store))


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
