"""Approve, reject and roll back. Each is checked against the ledger's head and commits as its next record."""

import tempfile
from pathlib import Path

from sidespin.hashing import digest
from sidespin.probe import check_probe
from sidespin.registry.alias import reconcile
from sidespin.registry.ledger import Entry, Ledger, append
from sidespin.registry.tracking import Registry
from sidespin.settings import Settings
from sidespin.steps.records import Training
from sidespin.storage import open_store
from sidespin.storage.trees import fetch_tree, hash_tree
from sidespin_models.errors import InputError


def approve(
    settings: Settings,
    sport: str,
    version: int,
    *,
    by: str,
    reason: str = "",
    override: bool = False,
    self_declared: bool = False,
    judgement: str | None = None,
) -> Entry | None:
    """Make a version the champion; None if it already is. `judgement` is the one that the approver saw."""
    if override and not reason.strip():
        raise InputError("An override needs a reason for the record. Add --reason TEXT.")
    ledger = reconcile(settings, sport)
    judgement = judgement or ledger.proposal(version).judgement

    def decide(head: Ledger) -> Entry | None:
        if head.champion == version:
            return None
        if obstacle := _obstacle(head, version, judgement, override):
            raise InputError(obstacle)
        proposal = head.proposal(version)
        return Entry(
            action="approved",
            version=version,
            previous=head.champion,
            by=by,
            self_declared=self_declared,
            reason=reason,
            override=proposal.verdict != "pass",
            proposal=proposal,
        )

    if decide(ledger) is None:
        return None
    verify(settings, sport, ledger, version)
    _, entry = append(open_store(settings.store), sport, decide)
    reconcile(settings, sport)
    return entry


def reject(settings: Settings, sport: str, version: int, *, by: str, reason: str = "") -> Entry | None:
    """None if it was already rejected."""

    def decide(head: Ledger) -> Entry | None:
        if head.standing(version) == "champion":
            raise InputError(
                f"Version {version} is the champion. Withdraw it with `sidespin rollback {sport}`."
            )
        if head.standing(version) == "rejected":
            return None
        return Entry(
            action="rejected", version=version, by=by, reason=reason, proposal=head.proposal(version)
        )

    reconcile(settings, sport)
    return append(open_store(settings.store), sport, decide)[1]


def rollback(settings: Settings, sport: str, to: int | None, *, by: str, reason: str = "") -> Entry | None:
    """Go back to an earlier champion, by default the one before this. None if it already is the champion."""
    ledger = reconcile(settings, sport)
    if to is None:
        if len(ledger.champions) < 2:
            raise InputError(f"There is no earlier {sport} champion to go back to. Approve another version.")
        to = ledger.champions[-2]
    if to == ledger.champion:
        return None
    if not any(entry.action == "approved" and entry.version == to for entry in ledger.entries):
        raise InputError(f"Version {to} has never been the {sport} champion. Use `sidespin approve`.")
    verify(settings, sport, ledger, to)

    def decide(head: Ledger) -> Entry:
        if head.era != ledger.era:
            raise InputError(
                f"Version {head.champion} has just become champion. See `sidespin history {sport}`."
            )
        return Entry(action="rolled_back", version=to, previous=head.champion, by=by, reason=reason)

    _, entry = append(open_store(settings.store), sport, decide)
    reconcile(settings, sport)
    return entry


def verify(settings: Settings, sport: str, ledger: Ledger, version: int) -> None:
    """Raise unless MLflow's copy of the version has the weights that were judged, and gives their answers."""
    store, proposal = open_store(settings.store), ledger.proposal(version)
    with tempfile.TemporaryDirectory(prefix="sidespin-") as scratch:
        bundle = Registry(settings, sport).download_bundle(version, Path(scratch))
        if digest(hash_tree(bundle)) != proposal.bundle:
            raise InputError(
                f"The files of {sport} version {version} in MLflow are not the ones that were judged: they "
                f"are missing, or their hash differs. Delete sidespin-{sport} there, and restore it from the "
                f"store with `sidespin republish {sport}`."
            )
        check_probe(
            bundle, fetch_tree(store, Training.load(store, proposal.training).probe, Path(scratch, "probe"))
        )


def _obstacle(ledger: Ledger, version: int, judgement: str, override: bool) -> str | None:
    proposal, standing = ledger.proposal(version), ledger.standing(version)
    name = f"{ledger.sport} {version}"
    fresh = f"Get a fresh comparison with `sidespin evaluate {name}`, then approve."
    if standing in ("rejected", "rolled_back"):
        return f"Version {version} was {standing.replace('_', ' ')}. {fresh}"
    if proposal.era != ledger.era:
        return (
            f"The verdict on version {version} lapsed when version {ledger.champion} became champion. {fresh}"
        )
    if proposal.judgement != judgement:
        return f"Version {version} has just been judged again. Read `sidespin report {name}`, then approve."
    if proposal.verdict != "pass" and not override:
        return (
            f"The verdict on version {version} is {proposal.verdict}; `sidespin report {name}` says why. "
            f"To promote it all the same: `sidespin approve {name} --override --reason TEXT`."
        )
    return None
