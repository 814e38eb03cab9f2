"""Where a version stands now, in plain words, for MLflow, the reports and `status`. It is all plain text."""

import datetime
from dataclasses import dataclass
from typing import Literal

from sidespin.registry.ledger import Ledger, LedgerEntry, Standing
from sidespin.runs.records import Plan
from sidespin.storage.base import Store

Approval = Literal["open", "needs_override", "needs_evaluation", "live"]
"""What it takes to make a version the champion. A tag or a plain `approve` does it only when `open`."""

TITLES: dict[Standing, str] = {
    "champion": "Live",
    "waiting": "Waits for a decision",
    "refused": "Did not pass",
    "superseded": "Superseded",
    "lapsed": "Lapsed",
    "former": "Former champion",
    "rejected": "Rejected",
    "rolled_back": "Rolled back",
}
_HEADLINES: dict[Standing, str] = {
    "champion": "is the champion: it is live",
    "waiting": "passed its checks and waits for a decision",
    "refused": "did not pass its checks",
    "superseded": "has been superseded by a newer version",
    "lapsed": "has lapsed: the champion has changed since it was judged",
    "former": "was the champion, and has been replaced",
    "rejected": "is no longer a candidate",
    "rolled_back": "was the champion, and has been rolled back",
}


@dataclass(frozen=True)
class VersionStanding:
    version: int
    kind: Standing
    title: str
    """A few words, for a badge."""
    headline: str
    """A sentence without its full stop."""
    event: str
    """A sentence on who brought this about, and when."""
    entry: LedgerEntry
    """That event. Its `reason` is why, in the words of whoever decided."""
    approval: Approval
    experiment: list[str]
    """What was set for an experiment, such as `seed=1`. Empty for the schedule's versions."""


def standing_of(store: Store, ledger: Ledger, version: int) -> VersionStanding:
    kind, entry = ledger.standing(version), ledger.cause(version)
    return VersionStanding(
        version=version,
        kind=kind,
        title=TITLES[kind],
        headline=f"Version {version} {_HEADLINES[kind]}",
        event=_event(ledger, version, entry),
        entry=entry,
        approval=_approval(ledger, version),
        experiment=_experiment(store, ledger, version),
    )


def describe(entry: LedgerEntry) -> str:
    """A sentence on what an entry records, with who and when, and without its reason."""
    signed = f"by {signature(entry)} on {timestamp(entry.at)}"
    match entry.action:
        case "proposed":
            return f"Version {entry.version} was judged on {timestamp(entry.at)}."
        case "approved" if entry.override:
            return f"Version {entry.version} was approved {signed}, although it had not passed its checks."
        case "approved" | "rejected":
            return f"Version {entry.version} was {entry.action} {signed}."
        case "rolled_back":
            return f"The champion was rolled back from version {entry.previous} to {entry.version} {signed}."
        case "tag_refused":
            return f"The approval {signed} was refused."
        case "alias_restored":
            return f"The champion alias was put back on {timestamp(entry.at)}."


def signature(entry: LedgerEntry) -> str:
    return f"{entry.by} (as typed in the tag)" if entry.self_declared else entry.by


def timestamp(at: datetime.datetime) -> str:
    return f"{at.astimezone(datetime.UTC):%Y-%m-%d %H:%M} UTC"


def _event(ledger: Ledger, version: int, entry: LedgerEntry) -> str:
    if ledger.standing(version) == "superseded" and entry.version == version:
        return f"{describe(entry)} The schedule had already made version {ledger.scheduled}."
    return describe(entry)


def _approval(ledger: Ledger, version: int) -> Approval:
    kind, candidate = ledger.standing(version), ledger.candidate(version)
    if kind == "champion":
        return "live"
    if kind in ("rejected", "rolled_back") or candidate.generation != ledger.generation:
        return "needs_evaluation"
    return "open" if candidate.verdict == "pass" else "needs_override"


def _experiment(store: Store, ledger: Ledger, version: int) -> list[str]:
    """An experiment that the schedule has since arrived at by itself is one no longer."""
    proposals = ledger.proposals(version)
    if any(entry.candidate and entry.candidate.scheduled for entry in proposals):
        return []
    first = proposals[0]
    assert first.candidate
    plan = Plan.load(store, first.candidate.plan)
    earlier = (entry.candidate for entry in ledger.entries[: plan.ledger_length] if entry.candidate)
    if plan.overrides and all(candidate.recency[1] <= plan.data_version for candidate in earlier):
        return plan.overrides
    return [*plan.overrides, f"data version {plan.data_version}"]
