"""Trains on Ray, and follows the training into MLflow and onto the screen."""

import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache, partial

from sidespin.compute.training import train_on_ray
from sidespin.progress import progress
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
        if not run.plan.training:
            _track_if_missed(run)
        return state
    split = run.split_record.split
    sizes = len(split.train), run.sport.noun, len(split.validation), len(split.test)
    log.info("Training on %d %ss, with %d for validation and %d held out.", *sizes)

    members = run.sport.family.members(run.recipe, training_data(run, "measured"))
    with (
        ExitStack() as stack,
        ThreadPoolExecutor(1) as beside,
        progress("Training", len(members) * len(fits_of(run))) as show,
    ):
        # MLflow takes seconds to load, so that begins only once the workers are busy.
        tracker = cache(partial(beside.submit, _Tracker, run, stack))

        def report_progress() -> None:
            latest = tracker().result().log_new_epochs() if tracker().done() else ""
            show(len(TrainedMember.names(run.store, f"{run.training_key}/")), latest)

        train_on_ray(run, members, report_progress)
        tracker().result().log_new_epochs()
    return state


class _Tracker:
    """Shows the training in MLflow until the stack closes."""

    def __init__(self, run: RunContext, stack: ExitStack) -> None:
        from sidespin.registry.tracking import Registry

        self.run, self.registry = run, Registry(run.settings, run.sport.name)
        self.logged: dict[str, int] = {}
        parameters = {
            "data_version": run.plan.data_version,
            "kind": run.selection.kind,
            **run.selection.recipe,
        }
        self.mlflow_run = stack.enter_context(self.registry.tracked_run(run.training_key, parameters))

    def log_new_epochs(self) -> str:
        """Pass on what the workers have added to their histories, and name the latest."""
        for name in MetricHistory.names(self.run.store, f"{self.run.training_key}/"):
            member = name.partition("/")[2]
            history = MetricHistory.load(self.run.store, name)
            record(history.checks)
            epochs = history.epochs
            if new := [epoch for epoch in epochs if epoch > self.logged.get(member, -1)]:
                named = {epoch: {f"{member}/{key}": x for key, x in epochs[epoch].items()} for epoch in new}
                self.registry.experiment.log_metrics(self.mlflow_run, named)
                self.logged[member] = max(new)
        return next((f"{member}, epoch {epoch}" for member, epoch in reversed(self.logged.items())), "")


def _track_if_missed(run: RunContext) -> None:
    """A short training may have ended while MLflow was away."""
    from sidespin.registry.tracking import Registry

    if not Registry(run.settings, run.sport.name).experiment.is_tracked(run.training_key):
        with ExitStack() as stack:
            _Tracker(run, stack).log_new_epochs()
