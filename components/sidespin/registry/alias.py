"""Makes MLflow's `champion` alias agree with the ledger."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from sidespin.inference.bundle import Bundle
from sidespin.notifications import notify
from sidespin.registry.ledger import Ledger, LedgerEntry, append, read_ledger
from sidespin.runs.records import TrainedModel
from sidespin.settings import Settings
from sidespin.storage import open_store
from sidespin.storage.blobs import fetch_files
from sidespin_models.errors import InputError

if TYPE_CHECKING:
    from sidespin.registry.tracking import Registry


log = logging.getLogger(__name__)


def reconcile(settings: Settings, sport: str) -> Ledger:
    """Finish an interrupted promotion, or record and undo a move of the alias by hand."""
    store = open_store(settings.store)
    ledger = read_ledger(store, sport)
    if not ledger.entries:
        return ledger
    from sidespin.registry.tracking import Registry

    registry = Registry(settings, sport)
    while True:
        # Looked at before the alias: once a generation is live, no promotion explains a disagreement.
        was_live = _is_live(settings, ledger)
        alias = registry.champion()
        if alias != ledger.champion:
            if _deleted(registry, ledger):
                return ledger
            if was_live and not _record_move(settings, ledger, alias):
                ledger = read_ledger(store, sport)
                continue
            registry.set_champion(ledger.champion)
        generation, ledger = ledger.generation, read_ledger(store, sport)
        if ledger.generation == generation:
            break
    if not was_live and store.create(_live_key(ledger), b""):
        change = ledger.entries[ledger.generation - 1]
        verb = "approved" if change.action == "approved" else "rolled back"
        notify(
            f"The {sport} champion is now version {ledger.champion}, {verb} by {change.by}. {change.reason}"
        )
    return ledger


def settled_ledger(settings: Settings, sport: str) -> Ledger:
    """The ledger, for commands that have no other business with MLflow: it is asked only after a crash."""
    ledger = read_ledger(open_store(settings.store), sport)
    return ledger if _is_live(settings, ledger) else reconcile(settings, sport)


def _deleted(registry: Registry, ledger: Ledger) -> bool:
    """Whether the champion's version is gone from MLflow. The commands that mend it must still work."""
    version = ledger.champion
    if not version or version in registry.versions_of(ledger.candidate(version).training):
        return False
    remedy = f"Roll back, approve another, or see `sidespin republish {ledger.sport}`."
    log.warning("The champion, version %d, has been deleted from MLflow. %s", ledger.champion, remedy)
    return True


def _is_live(settings: Settings, ledger: Ledger) -> bool:
    return not ledger.generation or open_store(settings.store).exists(_live_key(ledger))


def _live_key(ledger: Ledger) -> str:
    return f"live/{ledger.sport}/{ledger.generation:08d}"


def _record_move(settings: Settings, ledger: Ledger, alias: int | None) -> bool:
    """False if the ledger has moved on meanwhile, which may explain the alias."""
    found = f"moved to version {alias}" if alias else "removed"
    entry = LedgerEntry(
        action="alias_restored",
        version=ledger.champion,
        previous=alias,
        reason=f"The {ledger.sport} champion alias was {found} by hand, and has been put back. To change "
        f"the champion, use `sidespin rollback {ledger.sport}` or `sidespin approve`.",
    )
    unchanged = len(ledger.entries)
    _, recorded = append(
        open_store(settings.store),
        ledger.sport,
        lambda head: entry if len(head.entries) == unchanged else None,
    )
    if recorded:
        log.warning("%s", entry.reason)
        notify(entry.reason)
    return recorded is not None


def fetch_bundle(settings: Settings, sport: str, version: int | None, folder: Path) -> Bundle:
    """A version's bundle from the store; by default the champion's."""
    store, ledger = open_store(settings.store), settled_ledger(settings, sport)
    version = ledger.champion if version is None else version
    if version is None:
        remedy = (
            "Approve a version, or name one with --version"
            if ledger.candidates
            else "Start with `sidespin run`"
        )
        raise InputError(f"There is no {sport} champion yet. {remedy}.")
    training = TrainedModel.load(store, ledger.candidate(version).training)
    return Bundle.open(fetch_files(store, training.bundle, folder), version)
