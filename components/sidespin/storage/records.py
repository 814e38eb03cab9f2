"""Typed JSON records in the store."""

import uuid
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar, Literal, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, ValidationError

from sidespin.storage.base import Store
from sidespin_models.errors import InfrastructureError

Reference: TypeAlias = "str | tuple[type[Record], str]"
"""An object's path in the store; or a record's kind and name, whose own references are followed."""


class DamagedRecord(InfrastructureError):
    """A record is missing or cannot be read, in a store that does answer."""


class Record(BaseModel):
    """Kept at `<FOLDER>/<name>.json`. An alias is the stored key of a field that has since been renamed."""

    model_config = ConfigDict(
        frozen=True, ser_json_inf_nan="constants", serialize_by_alias=True, validate_by_name=True
    )

    FOLDER: ClassVar[str]
    REBUILDABLE: ClassVar[bool]
    REMEDY: ClassVar[str] = "Restore it from a backup."

    format: Literal[1] = 1

    def __init_subclass__(cls, folder: str, rebuildable: bool = False) -> None:
        """A `rebuildable` record only saves work, so a damaged one is dropped and made again."""
        cls.FOLDER, cls.REBUILDABLE = folder, rebuildable

    @classmethod
    def key(cls, name: str) -> str:
        return f"{cls.FOLDER}/{name}.json"

    @classmethod
    def names(cls, store: Store, below: str = "") -> list[str]:
        keys = (entry.key for entry in store.entries(f"{cls.FOLDER}/{below}"))
        return sorted(key[len(cls.FOLDER) + 1 : -len(".json")] for key in keys if key.endswith(".json"))

    @classmethod
    def last_number(cls, store: Store, below: str = "") -> int:
        """Of numbered records. Other files are passed over, such as a syncing tool's copies."""
        names = (name.removeprefix(below) for name in cls.names(store, below))
        return max((int(name) for name in names if len(name) == 8 and name.isdecimal()), default=0)

    @classmethod
    def find(cls, store: Store, name: str) -> Self | None:
        content = store.read(cls.key(name))
        if content is None:
            return None
        try:
            record = cls.model_validate_json(content)
        except ValidationError as error:
            for fault in error.errors():
                if fault["loc"] == ("format",):
                    refuse_later_format(store.url(cls.key(name)), str(fault["input"]))
        else:
            if "format" in record.model_fields_set:  # Else `{}` would pass for a record of defaults.
                return record
        if not cls.REBUILDABLE:
            raise DamagedRecord(f"{store.url(cls.key(name))} is damaged. {cls.REMEDY}")
        store.delete(cls.key(name))
        return None

    @classmethod
    def load(cls, store: Store, name: str) -> Self:
        record = cls.find(store, name)
        if record is None:
            remedy = "Start the run again." if cls.REBUILDABLE else cls.REMEDY
            raise DamagedRecord(f"{store.url(cls.key(name))} is missing. {remedy}")
        return record

    @classmethod
    def find_all(cls, store: Store, names: Iterable[str]) -> list[Self | None]:
        with ThreadPoolExecutor(16) as pool:
            return list(pool.map(lambda name: cls.find(store, name), names))

    @classmethod
    def load_all(cls, store: Store, names: list[str]) -> list[Self]:
        found = zip(names, cls.find_all(store, names), strict=True)
        return [record or cls.load(store, name) for name, record in found]

    def references(self, store: Store) -> Iterable[Reference]:
        """What in the store this record needs. `gc` keeps whatever it can reach in this way."""
        return ()

    def save(self, store: Store, name: str) -> None:
        store.write(self.key(name), self.model_dump_json().encode())

    def create(self, store: Store, name: str) -> bool:
        return store.create(self.key(name), self.model_dump_json().encode())

    def commit(self, store: Store, name: str) -> Self:
        """Create the record, and return whichever one won the name."""
        return self if self.create(store, name) else self.load(store, name)


def refuse_later_format(url: str, found: str) -> None:
    """What a later release wrote is not damaged, and must be left alone."""
    if found.isdecimal() and int(found) > 1:
        raise InfrastructureError(f"{url} has format {found}. Upgrade sidespin to read it.")


class Identity(Record, folder="identity"):
    REMEDY = (
        "Restore it from a backup. Or delete it and sidespin's registered models in MLflow, "
        "and fill those again with `sidespin republish`."
    )

    name: str


def identity_of(store: Store) -> str:
    return (Identity.find(store, "store") or Identity(name=uuid.uuid4().hex).commit(store, "store")).name
