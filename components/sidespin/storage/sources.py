"""A competition's folder where the user left it, on disk or in S3. Nothing here writes to it."""

import logging
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sidespin.hashing import digest
from sidespin.storage import open_store
from sidespin.storage.base import AccessDenied, ObjectInfo, Store
from sidespin.storage.local import LocalStore, printable
from sidespin_models.errors import InputError

log = logging.getLogger(__name__)

_CLUTTER = {"thumbs.db", "desktop.ini", "__macosx"}


@dataclass(frozen=True)
class StoredFolder:
    """A competition's files as the label readers see them."""

    name: str
    store: Store
    keys: Mapping[str, str]
    sizes: Mapping[str, int]

    @property
    def files(self) -> list[str]:
        return sorted(self.keys)

    def read(self, file: str, limit: int) -> bytes:
        if self.sizes[file] > limit:
            raise InputError(
                f"{self.name}/{file} has {self.sizes[file] / 2**20:.0f} MB; the limit is "
                f"{limit / 2**20:.0f} MB. Split the competition, or remove what is not labels."
            )
        with self.store.local_copy(self.keys[file]) as path:
            return path.read_bytes()


@dataclass(frozen=True)
class Source:
    store: Store
    prefix: str
    name: str
    entries: Mapping[str, ObjectInfo]
    """By path within the competition."""

    @classmethod
    def at(cls, location: str) -> Self:
        """The competition in a folder, or under an `s3://` prefix."""
        if not location.startswith("s3://"):
            if not Path(location).is_dir():
                raise InputError(f"{location} is not a folder. Name the folder that holds labels.csv.")
            location = str(Path(location).resolve())
        parent, _, name = location.rstrip("/").rpartition("/")
        if parent == "s3:/":
            raise InputError(f"{location} is a whole bucket. Name the prefix that holds labels.csv.")
        if problem := name_problem(name, location):
            raise InputError(problem)
        store = open_store(parent or "/")
        return cls.of(store, f"{name}/", store.entries(f"{name}/"))

    @classmethod
    def of(cls, store: Store, prefix: str, entries: Iterable[ObjectInfo]) -> Self:
        by_path = {entry.key.removeprefix(prefix): entry for entry in entries}
        wanted = {
            path: entry
            for path, entry in sorted(by_path.items())
            if not is_clutter(path)
            and not _leads_outside(store, prefix, path)
            and _is_named(store, prefix, path)
        }
        return cls(store, prefix, unicodedata.normalize("NFC", prefix.split("/")[-2]), wanted)

    @property
    def url(self) -> str:
        return printable(self.store.url(self.prefix).rstrip("/"))

    @property
    def stamp(self) -> str:
        return digest({path: entry.stamp for path, entry in self.entries.items()})

    @property
    def changed(self) -> float:
        return max((entry.changed for entry in self.entries.values()), default=0.0)

    def last_part_arrived(self) -> float:
        """Of the files that are still being uploaded, which the entries lack. 0 if there is none."""
        try:
            uploads = list(self.store.unfinished_uploads(self.prefix))
        except AccessDenied as error:
            log.warning("Uploads to %s cannot be seen until they end. %s", self.url, error)
            return 0.0
        wanted = (time for key, time in uploads if not is_clutter(key.removeprefix(self.prefix)))
        return max(wanted, default=0.0)

    def listed_again(self) -> Self:
        return self.of(self.store, self.prefix, self.store.entries(self.prefix))

    def folder(self) -> StoredFolder:
        keys = {path: entry.key for path, entry in self.entries.items()}
        return StoredFolder(self.name, self.store, keys, {path: e.size for path, e in self.entries.items()})


def is_clutter(path: str) -> bool:
    """What operating systems, editors and copying tools leave in folders."""
    return any(
        not part or part.startswith((".", "~$")) or part.lower() in _CLUTTER for part in path.split("/")
    )


def name_problem(name: str, place: str) -> str | None:
    """Records and DVC's manifests are JSON, which holds only text."""
    if printable(name) == name:
        return None
    return f"The name of {printable(place)} is not UTF-8, so it cannot be taken in. Rename it."


def _is_named(store: Store, prefix: str, path: str) -> bool:
    if problem := name_problem(path, store.url(prefix + path)):
        log.warning("%s", problem)
    return not problem


def _leads_outside(store: Store, prefix: str, path: str) -> bool:
    if not isinstance(store, LocalStore):
        return False
    folder = store.root / prefix
    if not (folder / path).is_symlink() or (folder / path).resolve().is_relative_to(folder.resolve()):
        return False
    log.warning(
        "%s is a link that leads outside its competition, so it is ignored.", printable(folder / path)
    )
    return True
