"""Begins a run by pinning data version, settings and champion. No later step reads "latest"."""

import uuid
from collections.abc import Sequence

from sidespin.data.versions import newest_version, numbered_version
from sidespin.hashing import digest
from sidespin.registry.alias import reconcile
from sidespin.registry.ledger import Ledger, read_ledger
from sidespin.runs.records import Plan, RunLease, Selection, TrainedModel
from sidespin.runs.state import RunState
from sidespin.settings import Settings
from sidespin.settings.load import assignment, with_overrides
from sidespin.sports import sport_named
from sidespin.storage import open_store
from sidespin.tuning.space import read_space
from sidespin_models.errors import InputError


def pin(
    settings: Settings, sport: str, overrides: Sequence[str] = (), data_version: int | None = None
) -> RunState:
    """Pin a retraining. One with overrides or a chosen data version is an experiment."""
    store = open_store(settings.store)
    settings = with_overrides(settings, sport_named(sport).name, overrides)
    data = newest_version(store) if data_version is None else numbered_version(store, data_version)
    plan = Plan(
        purpose="experiment" if overrides or data_version is not None else "schedule",
        data_version=data.number,
        settings=settings.of(sport).model_dump(mode="json"),
        compute=settings.compute,
        overrides=list(overrides),
    )
    return _issue(settings, sport, _against_champion(plan, _synced(settings, sport)))


def pin_evaluation(settings: Settings, sport: str, version: int) -> RunState:
    """Pin a fresh verdict for a version: on today's data, by today's policy, against today's champion."""
    store, ledger = open_store(settings.store), _synced(settings, sport)
    training = ledger.candidate(version).training
    original = _plan_of(settings, training)
    plan = Plan(
        purpose="evaluation",
        data_version=newest_version(store).number,
        settings=original.settings | {"gate": settings.of(sport).gate.model_dump(mode="json")},
        compute=settings.compute,
        training=training,
    )
    return _issue(settings, sport, _against_champion(plan, ledger))


def pin_reproduction(settings: Settings, sport: str, version: int) -> RunState:
    """Pin a second training on a version's own samples and settings. It begins at `extract`."""
    store = open_store(settings.store)
    training = read_ledger(store, sport).candidate(version).training
    original = _plan_of(settings, training)
    plan = Plan(
        purpose="reproduction",
        data_version=original.data_version,
        settings=original.settings,
        compute=settings.compute,
        attempt=uuid.uuid4().hex,
    )
    state = _issue(settings, sport, plan).updated(selection=TrainedModel.load(store, training).selection)
    RunLease(state=state).save(store, digest(state))
    return state


def pin_tuning(
    settings: Settings,
    sport: str,
    search: Sequence[str] = (),
    trials: int | None = None,
    folds: int | None = None,
) -> RunState:
    """Pin a search. `search` holds `key=values`, and replaces the settings' search space."""
    counts = {"trials": trials, "folds": folds}
    overrides = [f"tuning.{name}={count}" for name, count in counts.items() if count is not None]
    section = with_overrides(settings, sport, overrides).of(sport)
    space = dict(assignment(text, "The search", "model.training.batch=[8,16]") for text in search)
    if len(space) < len(search):
        raise InputError("The search names a setting twice. Give all its values in one list.")
    tuning = section.tuning.model_copy(update={"space": space or section.tuning.space})
    read_space(sport, sport_named(sport).recipe_of(section), tuning.space)  # Refuses before any extraction.
    plan = Plan(
        purpose="tuning",
        data_version=newest_version(open_store(settings.store)).number,
        settings=section.model_copy(update={"tuning": tuning}).model_dump(mode="json"),
        compute=settings.compute,
    )
    return _issue(settings, sport, plan)


def _synced(settings: Settings, sport: str) -> Ledger:
    """MLflow is imported only if there is something to show in it."""
    if not read_ledger(open_store(settings.store), sport).entries:
        return reconcile(settings, sport)
    from sidespin.approval.sync import sync

    return sync(settings, sport)


def _plan_of(settings: Settings, training_key: str) -> Plan:
    """A training's plan, with the kind of input and the revisions that it came to use."""
    store = open_store(settings.store)
    training = TrainedModel.load(store, training_key)
    plan, selection = Plan.load(store, training.plan), Selection.load(store, training.selection)
    return plan.model_copy(
        update={"settings": plan.settings | selection.recipe | {"input_kind": selection.kind}}
    )


def _against_champion(plan: Plan, ledger: Ledger) -> Plan:
    champions = {version: ledger.candidate(version).training for version in ledger.champions}
    state = {
        "ledger_length": len(ledger.entries),
        "generation": ledger.generation,
        "champion": ledger.champion,
    }
    return plan.model_copy(update=state | {"champions": champions})


def _issue(settings: Settings, sport: str, plan: Plan) -> RunState:
    name = f"{sport}/{digest(plan)}"
    plan.save(open_store(settings.store), name)
    return RunState(sport=sport, plan=name)
