"""Makes MLflow's `champion` alias agree with the ledger."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from sidespin.data.dvc import REMOTE
from sidespin.inference.bundle import Bundle
from sidespin.notifications import notify
from sidespin.registry.ledger import Ledger, LedgerEntry, append, read_ledger
from sidespin.registry.ownership import check_owner, incomplete, record_owner
from sidespin.runs.records import TrainedModel
from sidespin.settings import Settings
from sidespin.sports import SPORTS
from sidespin.storage import open_store
from sidespin.storage.blobs import fetch_files
from sidespin_models.errors import InfrastructureError, InputError

if TYPE_CHECKING:
    from sidespin.registry.tracking import Registry


log = logging.getLogger(__name__)


def reconcile(settings: Settings, sport: str) -> Ledger:
    """Finish an interrupted promotion, or record and undo a move of the alias by hand."""
    store = open_store(settings.store)
    registry, ledger, followed = _checked(settings, sport)
    if registry is None or not ledger.entries:
        return ledger
    while True:
        # Looked at before the alias: once a generation is live, no promotion explains a disagreement.
        was_live = _is_live(settings, ledger)
        alias = registry.champion()
        if alias != ledger.champion:
            if _deleted(registry, ledger):
                return ledger
            # Another workspace on the same store may have changed the champion, with a registry of its own.
            by_hand = was_live and (followed is None or followed >= ledger.generation)
            if by_hand and not _record_move(settings, ledger, alias):
                ledger = read_ledger(store, sport)
                continue
            registry.set_champion(ledger.champion)
        settled, ledger = ledger, read_ledger(store, sport)
        if ledger.generation == settled.generation:
            break
    record_owner(registry, ledger)
    if not was_live and store.create(_live_key(ledger), b""):
        change = ledger.entries[ledger.generation - 1]
        verb = "approved" if change.action == "approved" else "rolled back"
        notify(
            f"The {sport} champion is now version {ledger.champion}, {verb} by {change.by}. {change.reason}"
        )
    return ledger


def compared_ledger(settings: Settings, sport: str) -> Ledger:
    """The ledger, for commands that only look. They say what `reconcile` would mend."""
    registry, ledger, _ = _checked(settings, sport)
    if registry is None or not ledger.entries:
        return ledger
    if (alias := registry.champion()) != ledger.champion and not _deleted(registry, ledger):
        served, champion = (f"version {each}" if each else "none" for each in (alias, ledger.champion))
        log.warning(
            "The %s champion is %s, but MLflow serves %s. `sidespin promote %s` puts that right.",
            *(sport, champion, served, sport),
        )
    return ledger


def require_store(settings: Settings) -> None:
    """Raise if the store is empty although the registry has models, which must have come from a store."""
    if any(open_store(settings.store).entries(f"{REMOTE}/")) or not _has_registry(settings):
        return
    from sidespin.registry.tracking import Registry

    if any(Registry(settings, sport).tags() is not None for sport in SPORTS):
        raise InfrastructureError(
            f"The store {settings.store} is missing or empty, although MLflow at {settings.registry} has "
            "versions. Mount its disk, or correct `store` in sidespin.yaml. "
            "A new store needs a new `registry`."
        )


def _checked(settings: Settings, sport: str) -> tuple[Registry | None, Ledger, int | None]:
    """The registry, the ledger that it belongs to, and how many of its entries it is known to have seen."""
    store = open_store(settings.store)
    require_store(settings)
    if not _has_registry(settings):
        if (ledger := read_ledger(store, sport)).entries:
            raise incomplete(settings, sport)
        return None, ledger, None
    from sidespin.registry.tracking import Registry

    registry = Registry(settings, sport)
    ledger, followed = check_owner(registry)
    behind = ledger.candidates and (followed or 0) < len(ledger.entries)
    if behind and not registry.has_seen(ledger.candidate(max(ledger.candidates)).training):
        raise incomplete(settings, sport)
    return registry, ledger, followed


def _has_registry(settings: Settings) -> bool:
    return "://" in settings.registry or Path(settings.registry, "mlflow.db").exists()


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
    store = open_store(settings.store)
    ledger = read_ledger(store, sport)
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
