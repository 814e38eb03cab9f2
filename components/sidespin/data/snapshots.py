"""Copies a competition into the DVC remote, and remembers what was seen where."""

import logging
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from sidespin.data.dvc import StoredFile, object_key
from sidespin.data.ingestor import HeldBack, Ingestor
from sidespin.data.versions import Snapshot, newest_version
from sidespin.hashing import digest, file_hash
from sidespin.settings import Settings
from sidespin.storage.base import ObjectInfo, Store
from sidespin.storage.records import DamagedRecord, Record
from sidespin.storage.sources import Source

log = logging.getLogger(__name__)


class SourceState(Record, folder="data/receipts", rebuildable=True):
    """What a source folder held when it was last taken in."""

    stamp: str
    snapshot: str
    """The last one that the folder offered to the data."""
    files: dict[str, tuple[str, StoredFile]]
    """Each file's stamp and hash, so that an unchanged one is not read again."""

    def adds_to(self, earlier: Self | None) -> bool:
        """Whether the folder holds anything that it did not hold before."""
        before = {(path, file) for path, (_, file) in earlier.files.items()} if earlier else set()
        return any((path, file) not in before for path, (_, file) in self.files.items())


class IngestLease(Record, folder="data/under-way", rebuildable=True):
    """An ingestion under way. It may count on any upload that it finds, so `gc` frees none meanwhile."""


@contextmanager
def ingest_lease(store: Store) -> Iterator[None]:
    name = uuid.uuid4().hex
    IngestLease().save(store, name)
    try:
        yield
    finally:
        store.delete(IngestLease.key(name))


def source_state_name(settings: Settings, sport: str, source: Source) -> str:
    """A folder in the inbox stays the same one when the inbox moves."""
    return digest(sport, source.url.removeprefix(f"{settings.inbox}/"))


def take_snapshot(store: Store, sport: str, source: Source, earlier: SourceState | None) -> SourceState:
    """Store the source's files. The caller saves the result once it has dealt with them."""
    known = earlier.files if earlier else {}
    files = {}
    for path, entry in source.entries.items():
        stamp, file = known.get(path, (None, None))
        if file is None or stamp != entry.stamp or not store.exists(object_key(file.md5)):
            file = _copy_in(store, source, entry)
        files[path] = file
    snapshot = Snapshot(sport=sport, competition=source.name, files=files)
    snapshot.save(store, digest(snapshot))
    stamped = {path: (source.entries[path].stamp, file) for path, file in files.items()}
    return SourceState(stamp=source.stamp, snapshot=digest(snapshot), files=stamped)


def _copy_in(store: Store, source: Source, entry: ObjectInfo) -> StoredFile:
    # Hashing a private copy keeps a file that is still being written from being stored under a wrong hash.
    with tempfile.TemporaryDirectory(prefix="sidespin-") as folder:
        copy = Path(folder, "file")
        source.store.download(entry.key, copy)
        file = StoredFile(md5=file_hash(copy, "md5"), size=copy.stat().st_size)
        store.upload(object_key(file.md5), copy)
    return file


def with_defaults(ingestor: Ingestor, name: str, defaults: Mapping[str, str]) -> str:
    """The snapshot of that name with these defaults, and those that its competition was added with before."""
    store = ingestor.store
    snapshot = Snapshot.load(store, name)
    entry = newest_version(store).of(ingestor.sport.name).competitions.get(snapshot.competition)
    held = HeldBack.find(store, ingestor.refusal_name(snapshot.competition))

    # Two years' `worlds` share a name, and neither may take the other's date.
    remembered: dict[str, str] = {}
    accepted = _with_options(store, entry.snapshot) if entry else None
    if entry and accepted and not ingestor.unrelated(name, entry.snapshot):
        remembered |= accepted.defaults
    if held and (refused := _with_options(store, held.snapshot)):
        videos = {sample.files["video"] for sample in ingestor.validation(name).samples}
        if entry is None or any(file.md5 in videos for file in refused.files.values()):
            remembered |= refused.defaults

    snapshot = snapshot.model_copy(update={"defaults": remembered | dict(defaults)})
    if snapshot.defaults:
        snapshot.save(store, digest(snapshot))
    return digest(snapshot)


def _with_options(store: Store, name: str) -> Snapshot | None:
    """The snapshot, if it has defaults. A damaged one must not stop the `add` that writes it again."""
    try:
        snapshot = Snapshot.load(store, name)
    except DamagedRecord:
        url = store.url(Snapshot.key(name))
        log.warning("%s cannot be read, so only the options that are given now count.", url)
        return None
    return snapshot if snapshot.defaults else None
