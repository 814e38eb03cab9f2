"""Trains on Ray, and follows the training into MLflow and onto the screen."""

import logging
from concurrent.futures import wait

from sidespin.cluster.training import start_training
from sidespin.progress import progress
from sidespin.registry.tracking import Registry
from sidespin.settings import Settings
from sidespin.steps.records import Curve, Member, Training
from sidespin.steps.run import Run
from sidespin.steps.ticket import Ticket
from sidespin.training.members import fits_of, lesson_for

log = logging.getLogger(__name__)


def train(settings: Settings, ticket: Ticket) -> Ticket:
    run = Run(settings, ticket)
    if Training.find(run.store, run.training_name):
        return ticket
    split = run.partition.split
    sizes = len(split.train), run.sport.noun, len(split.validation), len(split.test)
    log.info("Training on %d %ss, with %d for validation and %d held out.", *sizes)

    members = run.sport.family().members(run.recipe, lesson_for(run, "measured"))
    registry = Registry(settings, ticket.sport)
    parameters = {"data_version": run.plan.data_version, "kind": run.selection.kind, **run.selection.recipe}
    with (
        registry.tracked_run(run.training_name, parameters) as mlflow_run,
        progress("Training", len(members) * len(fits_of(run))) as show,
    ):
        training = start_training(run, members)
        logged: dict[str, int] = {}
        latest, running = "", True
        while running:
            running = bool(wait([training], timeout=2).not_done)
            latest = _log_new_epochs(run, registry, mlflow_run, logged) or latest
            show(len(Member.names(run.store, f"{run.training_name}/")), latest)
        training.result()
    return ticket


def _log_new_epochs(run: Run, registry: Registry, mlflow_run: str, logged: dict[str, int]) -> str:
    """Send MLflow what the workers have added to their curves. `logged` is the last epoch sent, by member."""
    latest = ""
    for name in Curve.names(run.store, f"{run.training_name}/"):
        member = name.partition("/")[2]
        epochs = Curve.load(run.store, name).epochs
        if new := {epoch: figures for epoch, figures in epochs.items() if epoch > logged.get(member, -1)}:
            named = {epoch: {f"{member}/{key}": x for key, x in new[epoch].items()} for epoch in new}
            registry.log_metrics(mlflow_run, named)
            logged[member] = max(new)
            latest = f"{member}, epoch {max(new)}"
    return latest
