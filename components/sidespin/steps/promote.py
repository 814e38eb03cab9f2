"""Acts on approvals given in MLflow, and checks the live model."""

import logging

from sidespin.notices import notify
from sidespin.probe import BrokenModel
from sidespin.registry.alias import reconcile
from sidespin.registry.decisions import approve, verify
from sidespin.registry.ledger import Entry, Ledger, append, read_ledger
from sidespin.registry.tracking import Registry
from sidespin.settings import Settings
from sidespin.storage import open_store
from sidespin_models.errors import InputError

log = logging.getLogger(__name__)


def promote(settings: Settings, sport: str) -> Ledger:
    """Consume every `approved_by` tag. `Ledger.is_open` then tells whether a candidate still waits."""
    store, registry = open_store(settings.store), Registry(settings, sport)
    # The ledger is read before the tags, so that a tag never approves a verdict that came after it.
    ledger = reconcile(settings, sport)
    for version, name in registry.approvals().items():
        try:
            judgement = ledger.proposal(version).judgement
            approve(settings, sport, version, by=name, self_declared=True, judgement=judgement)
        except (InputError, BrokenModel) as error:
            refusal = Entry(
                action="tag_refused", version=version, by=name, self_declared=True, reason=str(error)
            )
            append(store, sport, lambda _, entry=refusal: entry)  # type: ignore[misc]
            log.warning("The approval of version %d by %s was refused. %s", version, name, error)
            notify(f"The approval of {sport} version {version} by {name} was refused. {error}")
        registry.clear_approval(version)
    return read_ledger(store, sport)


def check_live(settings: Settings, sport: str) -> int | None:
    """Prove that what MLflow serves as champion is what was approved, and works. Returns its version."""
    ledger = reconcile(settings, sport)
    if ledger.champion:
        verify(settings, sport, ledger, ledger.champion)
    return ledger.champion
