"""Brings all that follows the ledger up to date: MLflow's alias, the reports, and MLflow's pages."""

import logging

from sidespin.approval.pages import SHOWN_VERDICT, update_pages
from sidespin.notifications import notify
from sidespin.registry.alias import reconcile
from sidespin.registry.ledger import Ledger, LedgerEntry, append, read_ledger
from sidespin.registry.tracking import Registry
from sidespin.report.refresh import refresh_reports
from sidespin.settings import Settings
from sidespin.storage import open_store
from sidespin_models.errors import SidespinError

log = logging.getLogger(__name__)


def sync(settings: Settings, sport: str) -> Ledger:
    """It writes only what differs, so each call mends whatever a crash or an outage has left undone."""
    store, registry = open_store(settings.store), Registry(settings, sport)
    while (ledger := reconcile(settings, sport)).entries:
        if _refuse_overtaken_tags(registry, ledger):
            ledger = read_ledger(store, sport)
        try:
            update_pages(registry, ledger, refresh_reports(store, sport))
        except (SidespinError, OSError) as error:  # A page must hold up neither a run nor a decision.
            log.warning("MLflow's pages are out of date until `sidespin promote %s`. %s", sport, error)
        # Another process may have decided meanwhile, and had its pages overwritten from here.
        if LedgerEntry.last_number(store, f"{sport}/") == len(ledger.entries):
            break
    return ledger


def refuse_tag(registry: Registry, seen: Ledger, version: int | None, name: str, reason: str) -> None:
    """Record why the tag approves nothing, and take it off. `seen` was read before the tag."""
    refusal = LedgerEntry(
        action="tag_refused", version=version, by=name or "someone", self_declared=True, reason=reason
    )

    def unless_answered(head: Ledger) -> LedgerEntry | None:
        """Several processes may find the same tag."""
        since = head.entries[len(seen.entries) :]
        answered = any(one.self_declared and (one.version, one.by) == (version, refusal.by) for one in since)
        return None if answered else refusal

    _, recorded = append(open_store(registry.settings.store), registry.sport, unless_answered)
    # Before the notice, which may be slow: a process that starts meanwhile would refuse the tag again.
    registry.clear_approval(version)
    if recorded:
        target = f"{registry.sport} version {version}" if version else f"the model {registry.name}"
        text = f"The approval of {target} by {refusal.by} was refused. {reason}"
        log.warning("%s", text)
        notify(text)


def _refuse_overtaken_tags(registry: Registry, ledger: Ledger) -> bool:
    """A tag approves the verdict that its page showed, so it must go before the page shows a newer one."""
    overtaken = {
        version: page.approver
        for version, page in registry.version_pages().items()
        if page.approver is not None
        and page.tags.get(SHOWN_VERDICT) in [str(older.number) for older in ledger.proposals(version)[:-1]]
    }
    for version, name in overtaken.items():
        reason = f"Version {version} was judged again after the tag was set. Read the new report first."
        refuse_tag(registry, ledger, version, name, reason)
    return bool(overtaken)
