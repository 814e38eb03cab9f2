"""Trains on Ray, and follows the training into MLflow and onto the screen."""

import logging

from sidespin.compute.training import train_on_ray
from sidespin.progress import progress
from sidespin.registry.tracking import Registry
from sidespin.runs.context import RunContext
from sidespin.runs.records import MetricHistory, TrainedMember, TrainedModel
from sidespin.runs.state import RunState
from sidespin.settings import Settings
from sidespin.training.members import fits_of, training_data
from sidespin_models.gpu.checks import record

log = logging.getLogger(__name__)


def train(settings: Settings, state: RunState) -> RunState:
    run = RunContext(settings, state)
    if TrainedModel.find(run.store, run.training_key):
        return state
    split = run.split_record.split
    sizes = len(split.train), run.sport.noun, len(split.validation), len(split.test)
    log.info("Training on %d %ss, with %d for validation and %d held out.", *sizes)

    members = run.sport.family.members(run.recipe, training_data(run, "measured"))
    registry = Registry(settings, state.sport)
    parameters = {"data_version": run.plan.data_version, "kind": run.selection.kind, **run.selection.recipe}
    with (
        registry.tracked_run(run.training_key, parameters) as mlflow_run,
        progress("Training", len(members) * len(fits_of(run))) as show,
    ):
        logged: dict[str, int] = {}

        def report_progress() -> None:
            _log_new_epochs(run, registry, mlflow_run, logged)
            latest = next((f"{member}, epoch {epoch}" for member, epoch in reversed(logged.items())), "")
            show(len(TrainedMember.names(run.store, f"{run.training_key}/")), latest)

        train_on_ray(run, members, report_progress)
    return state


def _log_new_epochs(run: RunContext, registry: Registry, mlflow_run: str, logged: dict[str, int]) -> None:
    """Pass on what the workers have added to their histories. `logged` is the last epoch sent, by member."""
    for name in MetricHistory.names(run.store, f"{run.training_key}/"):
        member = name.partition("/")[2]
        history = MetricHistory.load(run.store, name)
        record(history.checks)
        epochs = history.epochs
        if new := [epoch for epoch in epochs if epoch > logged.get(member, -1)]:
            named = {epoch: {f"{member}/{key}": x for key, x in epochs[epoch].items()} for epoch in new}
            registry.experiment.log_metrics(mlflow_run, named)
            logged[member] = max(new)
