"""Makes MLflow's `champion` alias agree with the ledger."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from sidespin.notices import notify
from sidespin.registry.ledger import Entry, Ledger, append, read_ledger
from sidespin.settings import Settings
from sidespin.storage import open_store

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
        # Looked at before the alias: once an era is live, no promotion explains a disagreement.
        was_live = _is_live(settings, ledger)
        alias = registry.champion()
        if alias != ledger.champion:
            if _deleted(registry, ledger):
                return ledger
            if was_live and not _record_move(settings, ledger, alias):
                ledger = read_ledger(store, sport)
                continue
            registry.set_champion(ledger.champion)
        era, ledger = ledger.era, read_ledger(store, sport)
        if ledger.era == era:
            break
    if not was_live and store.create(_live_key(ledger), b""):
        change = ledger.entries[ledger.era - 1]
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
    if not ledger.champion or ledger.champion in registry.versions_of(
        ledger.proposal(ledger.champion).training
    ):
        return False
    remedy = f"Roll back, approve another, or see `sidespin republish {ledger.sport}`."
    log.warning("The champion, version %d, has been deleted from MLflow. %s", ledger.champion, remedy)
    return True


def _is_live(settings: Settings, ledger: Ledger) -> bool:
    return not ledger.era or open_store(settings.store).exists(_live_key(ledger))


def _live_key(ledger: Ledger) -> str:
    return f"live/{ledger.sport}/{ledger.era:08d}"


def _record_move(settings: Settings, ledger: Ledger, alias: int | None) -> bool:
    """False if the ledger has moved on meanwhile, which may explain the alias."""
    found = f"moved to version {alias}" if alias else "removed"
    entry = Entry(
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
