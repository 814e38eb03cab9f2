"""What tells one store from another. A copy of a store is the same store."""

import uuid
from typing import ClassVar

from sidespin.storage.records import Record
from sidespin.storage.store import Store


class Identity(Record):
    FOLDER: ClassVar[str] = "identity"

    name: str


def identity_of(store: Store) -> str:
    return (Identity.find(store, "store") or Identity(name=uuid.uuid4().hex).commit(store, "store")).name
