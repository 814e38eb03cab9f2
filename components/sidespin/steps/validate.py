"""Selects the samples that a run uses, and ends the run if there is nothing to do."""

import logging
from collections import Counter

from sidespin.data.archive import gather, set_aside
from sidespin.data.versions import numbered_version
from sidespin.encoders import with_revisions
from sidespin.hashing import digest
from sidespin.registry.ledger import read_ledger
from sidespin.settings import Settings
from sidespin.splits import MIN_SAMPLES
from sidespin.steps.records import Selection, UnderWay
from sidespin.steps.run import Run
from sidespin.steps.ticket import Ticket

log = logging.getLogger(__name__)

_SETTLED = {"champion": "is the champion", "rejected": "was rejected", "rolled_back": "was rolled back"}


def validate(settings: Settings, ticket: Ticket) -> Ticket:
    run = Run(settings, ticket)
    competitions = numbered_version(run.store, run.plan.data_version).of(ticket.sport).competitions
    archive = gather(run.store, run.sport, run.pinned.labels, competitions)
    kinds = Counter(sample.kind for sample in reversed(archive.samples))  # The newest wins a tie.
    kind = run.pinned.input_kind or max(kinds, key=kinds.__getitem__, default="")
    if kinds[kind] < MIN_SAMPLES:
        found = ", ".join(f"{count} of {name}" for name, count in kinds.items()) or "none"
        wanted = run.pinned.input_kind or "one kind"
        message = (
            f"Training needs {MIN_SAMPLES} valid {run.sport.noun}s of {wanted}, and there "
            f"are {found}. Add a competition with `sidespin add {ticket.sport} FOLDER`."
        )
        return ticket.updated(outcome="not_enough_data", message=message)

    samples = [sample for sample in archive.samples if sample.kind == kind]
    others = [sample for sample in archive.samples if sample.kind != kind]
    if others:
        log.warning("%d %ss are left out: they are not of %s.", len(others), run.sport.noun, kind)
    recipe = run.sport.recipe(**{name: getattr(run.pinned, name) for name in run.sport.recipe.model_fields})
    selection = Selection(
        kind=kind,
        recipe=with_revisions(run.store, recipe.for_kind(kind)).model_dump(mode="json"),
        samples=samples,
        fingerprint=digest([sample.model_dump(mode="json", exclude={"where"}) for sample in samples]),
        quarantined=archive.quarantined,
        held_back=archive.held_back,
        other_kinds=[
            set_aside(sample, f"It is {sample.kind}, and the model takes {kind}.") for sample in others
        ],
    )
    name = digest(selection)
    selection.save(run.store, name)
    ticket = _unless_up_to_date(Run(settings, ticket.updated(selection=name)))
    if not ticket.outcome:
        UnderWay(ticket=ticket).save(run.store, digest(ticket))
    return ticket


def _unless_up_to_date(run: Run) -> Ticket:
    ledger = read_ledger(run.store, run.ticket.sport)
    version = ledger.version_of(run.training_name)
    if version is None or run.plan.purpose == "evaluation":
        return run.ticket
    proposal, standing = ledger.proposal(version), ledger.standing(version)
    judged = (proposal.judgement, proposal.era) == (run.judgement_name, run.plan.era)
    announced = run.plan.purpose == "experiment" or ledger.scheduled == version
    if standing not in _SETTLED and not (judged and announced):
        return run.ticket
    state = _SETTLED.get(standing, f"has its verdict, {proposal.verdict}")
    message = (
        f"Nothing has changed: version {version} was trained on this data with these settings, and {state}."
    )
    return run.ticket.updated(outcome="up_to_date", message=message, **proposal.result(version))
