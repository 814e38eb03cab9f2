"""Selects the samples that a run uses, and ends the run if there is nothing to do."""

import logging
from collections import Counter

from sidespin.data.dataset import load_dataset, quarantine
from sidespin.data.versions import numbered_version
from sidespin.evaluation.splits import MIN_SAMPLES
from sidespin.hashing import digest
from sidespin.registry.ledger import read_ledger
from sidespin.runs.context import RunContext
from sidespin.runs.lineage import with_revisions
from sidespin.runs.records import RunLease, Selection
from sidespin.runs.state import RunState
from sidespin.settings import Settings
from sidespin.storage.keys import samples_key

log = logging.getLogger(__name__)

_SETTLED = {"champion": "is the champion", "rejected": "was rejected", "rolled_back": "was rolled back"}


def validate(settings: Settings, state: RunState) -> RunState:
    run = RunContext(settings, state)
    competitions = numbered_version(run.store, run.plan.data_version).of(state.sport).competitions
    dataset = load_dataset(run.store, run.sport, run.pinned.labels, competitions)
    kinds = Counter(sample.kind for sample in reversed(dataset.samples))  # The newest wins a tie.
    kind = run.pinned.input_kind or max(kinds, key=kinds.__getitem__, default="")
    if kinds[kind] < MIN_SAMPLES:
        found = ", ".join(f"{count} of {name}" for name, count in kinds.items()) or "none"
        wanted = run.pinned.input_kind or "one kind"
        message = (
            f"Training needs {MIN_SAMPLES} valid {run.sport.noun}s of {wanted}, and there "
            f"are {found}. Add a competition with `sidespin add {state.sport} FOLDER`."
        )
        return state.updated(outcome="not_enough_data", message=message)

    samples = [sample for sample in dataset.samples if sample.kind == kind]
    others = [sample for sample in dataset.samples if sample.kind != kind]
    if others:
        log.warning("%d %ss are left out: they are not of %s.", len(others), run.sport.noun, kind)
    recipe = run.sport.recipe_of(run.pinned)
    selection = Selection(
        kind=kind,
        recipe=with_revisions(run.store, recipe.for_kind(kind)).model_dump(mode="json"),
        samples=samples,
        fingerprint=samples_key(samples),
        quarantined=dataset.quarantined,
        held_back=dataset.held_back,
        other_kinds=[
            quarantine(sample, f"It is {sample.kind}, and the model takes {kind}.") for sample in others
        ],
    )
    name = digest(selection)
    selection.save(run.store, name)
    state = _unless_up_to_date(RunContext(settings, state.updated(selection=name)))
    if not state.outcome:
        RunLease(state=state).save(run.store, digest(state))
    return state


def _unless_up_to_date(run: RunContext) -> RunState:
    ledger = read_ledger(run.store, run.state.sport)
    version = ledger.version_of(run.training_key)
    is_new = ledger.is_new(run.plan, run.training_key, run.gate_key)
    if version is None or is_new or run.plan.purpose in ("evaluation", "tuning"):
        return run.state
    candidate = ledger.candidate(version)
    standing = _SETTLED.get(ledger.standing(version), f"has its verdict, {candidate.verdict}")
    message = (
        f"Nothing has changed: version {version} was trained on this data with these settings, "
        f"and {standing}."
    )
    return run.state.updated(outcome="up_to_date", message=message, **candidate.result(version))
