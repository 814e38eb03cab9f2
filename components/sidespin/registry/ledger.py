"""The audit trail: one create-only record per verdict or decision, from which the champion follows."""

import datetime
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel, Field

from sidespin.interface.checks import Verdict
from sidespin.runs.records import GateResult, Plan, TrainedModel
from sidespin.storage.base import Store
from sidespin.storage.records import Record, Reference
from sidespin_models.errors import InfrastructureError, InputError
from sidespin_models.interface import Json

Standing = Literal[
    "champion", "waiting", "refused", "superseded", "lapsed", "former", "rejected", "rolled_back"
]


class HeadToHead(BaseModel, frozen=True):
    """The loss and headline metrics of both measured fits, on the test samples that neither has seen."""

    version: int
    """The champion's."""
    samples: int
    challenger: dict[str, float]
    champion: dict[str, float]


class Candidate(BaseModel, frozen=True, serialize_by_alias=True, validate_by_name=True):
    """A verdict on a version, and all that an approval of it is bound to."""

    training: str
    bundle: str
    plan: str
    gate_key: str = Field(alias="judgement")
    generation: int = Field(alias="era")
    """The change of champion after which it was judged. It lapses at the next."""
    recency: tuple[int, int]
    """Its plan's. A run that finishes late, or is run again, takes nothing over from a later one."""
    scheduled: bool
    verdict: Verdict
    metrics: dict[str, float]
    tested_on: list[str]
    report: str
    report_url: str | None
    mlflow_run: str
    mlflow_url: str | None
    head_to_head: HeadToHead | None = None
    """None without a champion that could be compared, and in the verdicts of 0.1.0."""

    @property
    def test_set(self) -> str:
        names = self.tested_on
        return f"{names[0]} to {names[-1]}" if len(names) > 2 else ", ".join(names)

    def result(self, version: int) -> Json:
        """What a run that ends on this version reports."""
        shown = {"verdict", "metrics", "report", "report_url", "mlflow_run", "mlflow_url"}
        return {"version": version, **self.model_dump(include=shown)}


class LedgerEntry(Record, folder="ledger"):
    number: int = 0
    at: datetime.datetime = Field(default_factory=lambda: datetime.datetime.now(datetime.UTC))
    action: Literal["proposed", "approved", "rejected", "rolled_back", "alias_restored", "tag_refused"]
    version: int | None
    """For a rollback, the version that it went back to. None for a tag that was set on the model."""
    previous: int | None = None
    """The champion that this replaced, or where a moved alias was found."""
    by: str = "sidespin"
    self_declared: bool = False
    """True for a name that came from a tag, which anyone with access to MLflow can write."""
    reason: str = ""
    override: bool = False
    candidate: Candidate | None = Field(None, alias="proposal")
    """The verdict that is new, or that was decided on."""

    def references(self, store: Store) -> Iterator[Reference]:
        if candidate := self.candidate:
            yield TrainedModel, candidate.training
            yield from (Plan.key(candidate.plan), GateResult.key(candidate.gate_key), candidate.report)


@dataclass
class Ledger:
    """The entries so far, and the state that they add up to."""

    sport: str
    entries: list[LedgerEntry] = field(default_factory=list)
    champions: list[int] = field(default_factory=list)
    """Oldest first, without those that were rolled back or rejected."""
    generation: int = 0
    """The number of the entry that last changed the champion."""
    scheduled: int | None = None
    """The schedule's newest candidate."""
    scheduled_recency: tuple[int, int] = (0, 0)
    candidates: dict[int, Candidate] = field(default_factory=dict)
    _closed: dict[int, tuple[Standing, LedgerEntry]] = field(default_factory=dict)

    @property
    def champion(self) -> int | None:
        return self.champions[-1] if self.champions else None

    def candidate(self, version: int) -> Candidate:
        if version not in self.candidates:
            known = (
                f"The newest is {max(self.candidates)}" if self.candidates else "Make one with `sidespin run`"
            )
            raise InputError(f"There is no {self.sport} version {version!r}. {known}.")
        return self.candidates[version]

    def version_of(self, training: str) -> int | None:
        return next((number for number, one in self.candidates.items() if one.training == training), None)

    def standing(self, version: int) -> Standing:
        candidate = self.candidate(version)
        if version == self.champion:
            return "champion"
        if version in self._closed:
            return self._closed[version][0]
        if candidate.generation != self.generation:
            return "lapsed"
        return "waiting" if candidate.verdict == "pass" else "refused"

    def cause(self, version: int) -> LedgerEntry:
        """The entry that gave the version its standing."""
        if version == self.champion:
            return self.entries[self.generation - 1]
        if version in self._closed:
            return self._closed[version][1]
        generation = self.candidate(version).generation
        if generation != self.generation:
            return next(entry for entry in self.changes() if entry.number > generation)
        return self.proposals(version)[-1]

    def changes(self) -> list[LedgerEntry]:
        """The changes of champion, oldest first."""
        return [entry for entry in self.entries if entry.action in ("approved", "rolled_back")]

    def last_approval(self, version: int) -> LedgerEntry | None:
        approvals = [one for one in self.entries if (one.action, one.version) == ("approved", version)]
        return approvals[-1] if approvals else None

    def proposals(self, version: int) -> list[LedgerEntry]:
        """The version's verdicts, oldest first."""
        return [entry for entry in self.entries if entry.version == version and entry.action == "proposed"]

    def is_open(self, version: int) -> bool:
        """Whether the version is still a candidate that nobody has decided on."""
        return self.standing(version) in ("waiting", "refused")

    def decisions(self, version: int) -> list[str]:
        """The version's approvals and rejections, oldest first."""
        actions = (entry.action for entry in self.entries if entry.version == version)
        return [action for action in actions if action in ("approved", "rejected")]

    def is_new(self, plan: Plan, training: str, gate_key: str) -> bool:
        """Whether a run has anything to add: not a repeat, nor one that a later run or a person overtook."""
        version = self.version_of(training)
        if version is None:
            return True
        last, standing, scheduled = (
            self.candidate(version),
            self.standing(version),
            plan.purpose == "schedule",
        )
        if last.recency > plan.recency or (scheduled and self.scheduled_recency >= plan.recency):
            return False
        older_data = plan.data_version < last.recency[1]
        if plan.purpose == "experiment" and (older_data or "approved" in self.decisions(version)):
            return False
        if standing in ("champion", "rejected", "rolled_back") and plan.purpose != "evaluation":
            return False
        judged = (last.gate_key, last.generation) == (gate_key, plan.generation)
        reopened = standing in ("rejected", "rolled_back") or (scheduled and self.scheduled != version)
        return reopened or not judged

    def apply(self, entry: LedgerEntry) -> None:
        self.entries.append(entry)
        version = entry.version
        if version is None:
            return
        if entry.action == "proposed" and entry.candidate:
            self.candidates[version] = entry.candidate
            self._closed.pop(version, None)
            if entry.candidate.scheduled:
                self._schedule(entry, version, entry.candidate.recency)
        elif entry.action == "rejected":
            self._closed[version] = "rejected", entry
            self.champions = [kept for kept in self.champions if kept != version or kept == self.champion]
        elif entry.action == "approved":
            self._promote(entry, version, self.champions[-1:], "former")
        elif entry.action == "rolled_back":
            kept = self.champions.index(version) + 1 if version in self.champions else -1
            undone, self.champions = self.champions[kept:], self.champions[:kept]
            self._promote(entry, version, undone, "rolled_back")

    def _schedule(self, entry: LedgerEntry, version: int, recency: tuple[int, int]) -> None:
        older = version
        if recency > self.scheduled_recency:
            older, self.scheduled, self.scheduled_recency = self.scheduled or version, version, recency
        if older != self.scheduled:
            self._closed.setdefault(older, ("superseded", entry))

    def _promote(self, entry: LedgerEntry, version: int, leaving: list[int], standing: Standing) -> None:
        self._closed |= dict.fromkeys(leaving, (standing, entry))
        self.champions = [*(earlier for earlier in self.champions if earlier != version), version]
        self.generation = entry.number


def read_ledger(store: Store, sport: str) -> Ledger:
    # A listing may skip a record that is being created, so only its last name is trusted.
    last = LedgerEntry.last_number(store, f"{sport}/")
    ledger = Ledger(sport)
    entries = LedgerEntry.load_all(store, [_name(sport, n + 1) for n in range(last)])
    for number, entry in enumerate(entries, start=1):
        if entry.number != number:
            raise InfrastructureError(
                f"{store.url(LedgerEntry.key(_name(sport, number)))} is out of place. Restore it."
            )
        ledger.apply(entry)
    return ledger


def append(
    store: Store, sport: str, decide: Callable[[Ledger], LedgerEntry | None]
) -> tuple[Ledger, LedgerEntry | None]:
    """Commit the entry that `decide` makes of record N as record N + 1. A race's loser decides again."""
    while True:
        ledger = read_ledger(store, sport)
        entry = decide(ledger)
        if entry is None:
            return ledger, None
        entry = entry.model_copy(update={"number": len(ledger.entries) + 1})
        if entry.create(store, _name(sport, entry.number)):
            ledger.apply(entry)
            return ledger, entry


def _name(sport: str, number: int) -> str:
    return f"{sport}/{number:08d}"
