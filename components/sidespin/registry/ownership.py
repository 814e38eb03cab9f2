"""Binds a registered model to one store, so that a copy or a backup of the store cannot move its alias.

The model's tags say which store it belongs to, where that lies, and which ledger entry it last followed.
"""

from __future__ import annotations

import os
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from sidespin.registry.ledger import Ledger, read_ledger
from sidespin.settings import Settings
from sidespin.storage import open_store
from sidespin.storage.base import ReadOnlyStore
from sidespin.storage.records import Identity, identity_of
from sidespin_models.errors import InputError

if TYPE_CHECKING:
    from sidespin.registry.tracking import Registry

_IDENTITY = "sidespin_store"
_LOCATION = "sidespin_store_location"
_HOST = "sidespin_store_host"
_ENTRY = "sidespin_ledger_entry"


def store_tags(settings: Settings) -> dict[str, str]:
    identity = identity_of(open_store(settings.store))
    return {_IDENTITY: identity, _LOCATION: _location(settings), _HOST: socket.gethostname()}


def check_store(settings: Settings, sport: str, tags: Mapping[str, str]) -> None:
    """Raise unless the model with these tags belongs to this very store, of which others may be copies."""
    _check_identity(settings, sport, tags)
    location = tags.get(_LOCATION, _location(settings))  # 0.1.0 did not record it.
    if location == _location(settings):
        return
    if "://" not in location:
        location = os.path.normpath(Path(settings.registry, location))
        in_sight = "://" not in settings.registry or tags.get(_HOST) == socket.gethostname()
        if in_sight and not Path(location, Identity.key("store")).exists():
            return  # It has moved here.
    raise InputError(
        f"The store {settings.store} is a copy of {location}, whose {sport} champion MLflow at "
        f"{settings.registry} serves. {_remedy(sport)}"
    )


def check_owner(registry: Registry) -> tuple[Ledger, int | None]:
    """The ledger, and how many of its entries the registry has followed. Raises if they have parted."""
    settings, sport = registry.settings, registry.sport
    tags = registry.tags()  # Before the ledger, which is then at least as new.
    alias = registry.champion() if tags is not None else None
    ledger = read_ledger(open_store(settings.store), sport)
    if tags is None:
        return ledger, None
    followed = int(tags[_ENTRY].partition(" ")[0]) if _ENTRY in tags else None
    if followed is None:
        parted = alias is not None and alias not in ledger.candidates
    else:
        parted = followed > len(ledger.entries) or tags[_ENTRY] != _entry_tag(ledger, followed)
    if parted:
        raise InputError(
            f"MLflow at {settings.registry} has {sport} versions or decisions that the ledger in "
            f"{settings.store} lacks, as when a store is restored from an older backup. Restore a newer one "
            f"if you can. {_remedy(sport)}"
        )
    return ledger, followed


def record_owner(registry: Registry, ledger: Ledger) -> None:
    """Call once the alias agrees with the ledger."""
    tags = store_tags(registry.settings) | {_ENTRY: _entry_tag(ledger, len(ledger.entries))}
    present = registry.tags() or {}
    if present.get(_LOCATION) == tags[_LOCATION]:
        del tags[_HOST]  # Many machines may share the store.
    registry.set_tags({key: value for key, value in tags.items() if present.get(key) != value})


def claim(registry: Registry) -> None:
    """Have the registered model follow this store from now on, in place of the one that it is a copy of."""
    if (tags := registry.tags()) is not None:
        _check_identity(registry.settings, registry.sport, tags)
        registry.set_tags(store_tags(registry.settings) | {_ENTRY: "0"})


def incomplete(settings: Settings, sport: str) -> InputError:
    return InputError(
        f"MLflow at {settings.registry} lacks {sport} versions that the store has. If the registry is new or "
        f"restored, fill it with `sidespin republish {sport}`; otherwise correct `registry`."
    )


def _check_identity(settings: Settings, sport: str, tags: Mapping[str, str]) -> None:
    if tags.get(_IDENTITY) != identity_of(ReadOnlyStore(open_store(settings.store))):
        raise InputError(
            f"sidespin-{sport} in MLflow at {settings.registry} belongs to another store than "
            f"{settings.store}. Use that store, or another registry."
        )


def _location(settings: Settings) -> str:
    """Relative to the registry if both are folders, so that they can be moved or copied together."""
    if "://" in settings.store or "://" in settings.registry:
        return settings.store
    return os.path.relpath(settings.store, settings.registry)


def _entry_tag(ledger: Ledger, number: int) -> str:
    """The time tells an entry from the one of the same number in a ledger that has gone another way."""
    return f"{number} {ledger.entries[number - 1].at.isoformat()}" if number else "0"


def _remedy(sport: str) -> str:
    return (
        f"To work beside the original, set `registry` to a new folder, and run `sidespin republish {sport}`. "
        f"To replace the original, run `sidespin republish {sport} --take-over`."
    )
