"""Data versions: numbered, create-only lists of the competitions in use."""

import datetime
from collections.abc import Callable, Iterator

from pydantic import BaseModel, Field

from sidespin.data import dvc
from sidespin.storage.base import Store
from sidespin.storage.records import Record, Reference
from sidespin_models.errors import InfrastructureError, InputError


class Snapshot(Record, folder="data/snapshots"):
    """A competition's files at one moment. Named by its own hash."""

    REMEDY = (
        "Restore it from a backup, or `sidespin add` the same folder again, "
        "with the --date, --discipline and --segment that it had, if any."
    )

    sport: str
    competition: str
    files: dict[str, dvc.StoredFile]
    defaults: dict[str, str] = Field({}, exclude_if=lambda defaults: not defaults)
    """What `add` was told of the rows that do not say, by column."""

    def references(self, store: Store) -> Iterator[Reference]:
        yield from (dvc.object_key(file.md5) for file in self.files.values())


class CompetitionEntry(BaseModel, frozen=True):
    """A competition's place in a data version."""

    snapshot: str
    first_added: datetime.date
    first_version: int
    """Of two competitions with the same footage, the one added first keeps it."""


class SportData(BaseModel, frozen=True):
    """One sport's part of a data version."""

    competitions: dict[str, CompetitionEntry] = {}
    removed: dict[str, str] = {}
    """The snapshots that were withdrawn, which the inbox does not bring back."""


class DataVersion(Record, folder="data/versions"):
    number: int = 0
    at: datetime.datetime | None = None
    sports: dict[str, SportData] = {}
    pointer: dvc.Pointer | None = None

    def of(self, sport: str) -> SportData:
        return self.sports.get(sport, SportData())

    def references(self, store: Store) -> Iterator[Reference]:
        if self.pointer:
            yield dvc.object_key(self.pointer.md5)
        for data in self.sports.values():
            yield from ((Snapshot, entry.snapshot) for entry in data.competitions.values())


def newest_version(store: Store) -> DataVersion:
    return numbered_version(store, DataVersion.last_number(store))


def numbered_version(store: Store, number: int) -> DataVersion:
    name = f"{number:08d}"
    version = DataVersion.find(store, name) if number else DataVersion()
    if version is None:
        raise InputError(
            f"There is no data version {number}. The newest is {DataVersion.last_number(store)}."
        )
    if version.number != number:
        raise InfrastructureError(f"{store.url(DataVersion.key(name))} is out of place. Restore it.")
    return version


def change_data(store: Store, sport: str, change: Callable[[DataVersion], SportData]) -> DataVersion:
    """Commit the next version. A writer that loses the race applies its change to the new head."""
    while True:
        head = newest_version(store)
        data = change(head)
        if data == head.of(sport):
            return head
        sports = head.sports | {sport: data}
        version = DataVersion(
            number=head.number + 1,
            at=datetime.datetime.now(datetime.UTC),
            sports=sports,
            pointer=_manifest(store, sports),
        )
        if version.create(store, f"{version.number:08d}"):
            return version


def _manifest(store: Store, sports: dict[str, SportData]) -> dvc.Pointer:
    names = [entry.snapshot for data in sports.values() for entry in data.competitions.values()]
    files = {
        f"{snapshot.sport}/{snapshot.competition}/{path}": file
        for snapshot in Snapshot.load_all(store, names)
        for path, file in snapshot.files.items()
    }
    return dvc.write_manifest(store, files)
