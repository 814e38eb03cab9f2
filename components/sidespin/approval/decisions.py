"""Approve, reject and roll back. Each is checked against the ledger's head and commits as its next record."""

from collections.abc import Callable

from sidespin.approval.sync import refuse_tag, sync
from sidespin.inference.smoke_test import BrokenModel
from sidespin.registry.alias import reconcile
from sidespin.registry.ledger import Ledger, LedgerEntry, append, read_ledger
from sidespin.registry.standing import describe
from sidespin.registry.tracking import Registry
from sidespin.registry.verification import verify
from sidespin.report.refresh import refresh_reports
from sidespin.settings import Settings
from sidespin.storage import open_store
from sidespin_models.errors import InfrastructureError, InputError, SidespinError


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
        sync(settings, sport)  # An earlier try may have been cut short.
        return None
    verify(settings, sport, ledger, version)
    return _commit(settings, sport, decide)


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
    return _commit(settings, sport, decide)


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
        sync(settings, sport)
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
    return _commit(settings, sport, decide)


def _commit(
    settings: Settings, sport: str, decide: Callable[[Ledger], LedgerEntry | None]
) -> LedgerEntry | None:
    store = open_store(settings.store)
    _, entry = append(store, sport, decide)
    try:
        sync(settings, sport)
    except (SidespinError, OSError) as error:
        if entry is None:
            raise
        refresh_reports(store, sport)
        # The error's own advice is to run the command again, and a second rollback goes back further.
        raise InfrastructureError(
            f"{describe(entry)} That is recorded, so do not repeat it. But MLflow at {settings.registry} "
            f"could not be brought up to date. `sidespin promote {sport}` does that, or says why it cannot."
        ) from error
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
    registry = Registry(settings, sport)
    # The ledger is read before the tags, so that a tag never approves a verdict that came after it.
    ledger = sync(settings, sport)
    tags = registry.approvals()
    for version, name in tags.items():
        try:
            _approve_by_tag(settings, ledger, version, name)
        except (InputError, BrokenModel) as error:
            refuse_tag(registry, ledger, version, name, str(error))
        else:
            registry.clear_approval(version)
    return sync(settings, sport) if tags else ledger


def _approve_by_tag(settings: Settings, ledger: Ledger, version: int | None, name: str) -> None:
    if version is None:
        raise InputError(
            "The tag was set on the model, where it names no version. Open the version, and add it there."
        )
    if not name:
        raise InputError("The tag had no value. Add it again, with your name as its value.")
    gate_key = ledger.candidate(version).gate_key
    if approve(settings, ledger.sport, version, by=name, self_declared=True, gate_key=gate_key):
        return
    # It may be this very tag that made it champion, in another process or just before a crash.
    cause = read_ledger(open_store(settings.store), ledger.sport).cause(version)
    if (cause.by, cause.self_declared) != (name, True):
        raise InputError(f"Version {version} already was the champion, so there was nothing to approve.")


def check_live(settings: Settings, sport: str) -> int | None:
    """Prove that what MLflow serves as champion is what was approved, and works. Returns its version."""
    ledger = sync(settings, sport)
    if ledger.champion:
        verify(settings, sport, ledger, ledger.champion)
    return ledger.champion
