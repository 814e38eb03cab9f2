"""Approve, reject and roll back. Each is checked against the ledger's head and commits as its next record."""

import logging

from sidespin.inference.smoke_test import BrokenModel
from sidespin.notifications import notify
from sidespin.registry.alias import reconcile
from sidespin.registry.ledger import Ledger, LedgerEntry, append, read_ledger
from sidespin.registry.tracking import Registry
from sidespin.registry.verification import verify
from sidespin.settings import Settings
from sidespin.storage import open_store
from sidespin_models.errors import InputError

log = logging.getLogger(__name__)


def approve(
    settings: Settings,
    sport: str,
    version: int,
    *,
    by: str,
    reason: str = "",
    override: bool = False,
    self_declared: bool = False,
    gate_key: str | None = None,
) -> LedgerEntry | None:
    """Make a version the champion; None if it already is. `gate_key` is of the verdict the approver saw."""
    if override and not reason.strip():
        raise InputError("An override needs a reason for the record. Add --reason TEXT.")
    ledger = reconcile(settings, sport)
    gate_key = gate_key or ledger.candidate(version).gate_key

    def decide(head: Ledger) -> LedgerEntry | None:
        if head.champion == version:
            return None
        if obstacle := _obstacle(head, version, gate_key, override):
            raise InputError(obstacle)
        candidate = head.candidate(version)
        return LedgerEntry(
            action="approved",
            version=version,
            previous=head.champion,
            by=by,
            self_declared=self_declared,
            reason=reason,
            override=candidate.verdict != "pass",
            candidate=candidate,
        )

    if decide(ledger) is None:
        return None
    verify(settings, sport, ledger, version)
    _, entry = append(open_store(settings.store), sport, decide)
    reconcile(settings, sport)
    return entry


def reject(settings: Settings, sport: str, version: int, *, by: str, reason: str = "") -> LedgerEntry | None:
    """None if it was already rejected."""

    def decide(head: Ledger) -> LedgerEntry | None:
        if head.standing(version) == "champion":
            raise InputError(
                f"Version {version} is the champion. Withdraw it with `sidespin rollback {sport}`."
            )
        if head.standing(version) == "rejected":
            return None
        return LedgerEntry(
            action="rejected", version=version, by=by, reason=reason, candidate=head.candidate(version)
        )

    reconcile(settings, sport)
    return append(open_store(settings.store), sport, decide)[1]


def rollback(
    settings: Settings, sport: str, to: int | None, *, by: str, reason: str = ""
) -> LedgerEntry | None:
    """Go back to an earlier champion, by default the one before this. None if it already is the champion."""
    ledger = reconcile(settings, sport)
    if to is None:
        if len(ledger.champions) < 2:
            raise InputError(f"There is no earlier {sport} champion to go back to. Approve another version.")
        to = ledger.champions[-2]
    if to == ledger.champion:
        return None
    if "approved" not in ledger.decisions(to):
        raise InputError(f"Version {to} has never been the {sport} champion. Use `sidespin approve`.")

    def decide(head: Ledger) -> LedgerEntry:
        if head.generation != ledger.generation:
            raise InputError(
                f"Version {head.champion} has just become champion. See `sidespin history {sport}`."
            )
        if head.decisions(to)[-1] == "rejected":
            raise InputError(
                f"Version {to} was rejected. Get a fresh comparison with `sidespin evaluate {sport} {to}`, "
                "then approve."
            )
        return LedgerEntry(action="rolled_back", version=to, previous=head.champion, by=by, reason=reason)

    decide(ledger)
    verify(settings, sport, ledger, to)
    _, entry = append(open_store(settings.store), sport, decide)
    reconcile(settings, sport)
    return entry


def _obstacle(ledger: Ledger, version: int, gate_key: str, override: bool) -> str | None:
    candidate, standing = ledger.candidate(version), ledger.standing(version)
    name = f"{ledger.sport} {version}"
    fresh = f"Get a fresh comparison with `sidespin evaluate {name}`, then approve."
    if standing in ("rejected", "rolled_back"):
        return f"Version {version} was {standing.replace('_', ' ')}. {fresh}"
    if candidate.generation != ledger.generation:
        return (
            f"The verdict on version {version} lapsed when version {ledger.champion} became champion. {fresh}"
        )
    if candidate.gate_key != gate_key:
        return f"Version {version} has just been judged again. Read `sidespin report {name}`, then approve."
    if candidate.verdict != "pass" and not override:
        return (
            f"The verdict on version {version} is {candidate.verdict}; `sidespin report {name}` says why. "
            f"To promote it all the same: `sidespin approve {name} --override --reason TEXT`."
        )
    return None


def promote(settings: Settings, sport: str) -> Ledger:
    """Consume every `approved_by` tag. `Ledger.is_open` then tells whether a candidate still waits."""
    store, registry = open_store(settings.store), Registry(settings, sport)
    # The ledger is read before the tags, so that a tag never approves a verdict that came after it.
    ledger = reconcile(settings, sport)
    for version, name in registry.approvals().items():
        try:
            gate_key = ledger.candidate(version).gate_key
            approve(settings, sport, version, by=name, self_declared=True, gate_key=gate_key)
        except (InputError, BrokenModel) as error:
            refusal = LedgerEntry(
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
