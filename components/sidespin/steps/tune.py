"""Scores the trials that the store lacks, and follows the search into MLflow and onto the screen."""

import logging
from collections.abc import Callable

from sidespin.compute.session import connect
from sidespin.hashing import digest
from sidespin.progress import progress
from sidespin.registry.experiment import Experiment
from sidespin.registry.tracking import model_name
from sidespin.runs.context import RunContext
from sidespin.runs.records import FoldScore
from sidespin.runs.state import RunState
from sidespin.settings import Settings
from sidespin.tuning.results import TrialResult, TuningResult
from sidespin.tuning.search import Search
from sidespin.tuning.space import Trial
from sidespin_models.errors import InfrastructureError, InputError, SidespinError

log = logging.getLogger(__name__)


def tune(settings: Settings, state: RunState) -> RunState:
    run = RunContext(settings, state)
    search, experiment = Search(run), Experiment(settings, f"{model_name(state.sport)}-tuning")
    search.forget_failures()
    left = [trial for trial in search.trials if not search.is_finished(search.scores(trial))]
    sizes = len(search.trials), len(search.folds), len(search.samples), run.sport.noun, len(left)
    log.info("Searching %d trials on %d folds of %d %ss. %d are still to be scored.", *sizes)

    parameters = {"data_version": run.plan.data_version, "folds": len(search.folds), **run.selection.recipe}
    with experiment.tracked_run(search.name, parameters) as mlflow_run:
        title = f"search on data version {run.plan.data_version}, {search.name[:8]}"
        experiment.update_run(mlflow_run, {"mlflow.runName": title}, {})
        with progress("Tuning", len(search.trials) * len(search.folds)) as show:
            follower = _Follower(search, experiment, mlflow_run)
            show(follower.catch_up(), "folds")
            if left:
                faults = _score(search, left, lambda: show(follower.catch_up(), "folds"))
                follower.catch_up()
                _report(faults)
        result = TuningResult.of(search)
        found = {"difference": result.difference.mean, "expected_difference": result.difference.expected}
        found["loss"] = float(result.trials[result.best_trial].loss or 0)
        note = f"{result.message}\n\n```yaml\n{result.as_yaml()}```"
        experiment.update_run(mlflow_run, {"mlflow.note.content": note}, found)
    return state.updated(mlflow_run=mlflow_run, mlflow_url=experiment.url_of(mlflow_run))


class _Follower:
    """Gives each finished trial a run in MLflow, below the search's."""

    def __init__(self, search: Search, experiment: Experiment, parent: str) -> None:
        self.search, self.experiment, self.parent = search, experiment, parent
        self.open = list(search.trials)

    def catch_up(self) -> int:
        """Returns how many folds are done."""
        search, under_way = self.search, 0
        stored = set(FoldScore.names(search.run.store, f"{search.run.split_key}/"))
        for trial in [trial for trial in self.open if search.score_name(trial, 0) in stored]:
            scores = search.scores(trial)
            if search.is_finished(scores):
                self._log(trial, TrialResult.of(search, trial, scores))
                self.open.remove(trial)
            else:
                under_way += len(scores)
        return (len(search.trials) - len(self.open)) * len(search.folds) + under_way

    def _log(self, trial: Trial, result: TrialResult) -> None:
        if result.error and not trial.number:
            raise InputError(f"Today's settings fail, so no trial can be compared with them. {result.error}")
        name = f"trial {trial.number}" if trial.number else "today's settings"
        tags = {"mlflow.parentRunId": self.parent, "mlflow.runName": name}
        with self.experiment.tracked_run(digest(self.parent, trial.number), trial.settings) as run_id:
            if result.loss is None:
                self.experiment.update_run(run_id, tags | {"error": str(result.error)}, {})
            else:
                self.experiment.update_run(run_id, tags, {"loss": result.loss, **result.metrics})


def _score(search: Search, trials: list[Trial], report: Callable[[], None]) -> dict[int, BaseException]:
    connect(search.run.settings)
    from sidespin.tuning.tuner import tune_on_ray  # After `connect`, whose variables Ray reads on import.

    return tune_on_ray(search, trials, report)


def _report(faults: dict[int, BaseException]) -> None:
    """One trial may well be too large for the device. Without today's, there is no result."""
    if isinstance(fault := faults.get(0), SidespinError):
        raise fault
    if fault:
        raise InfrastructureError(
            "Scoring today's settings failed. What is finished is kept, so run the same command again once "
            f"the cause is gone.\n{fault}"
        )
    for number, fault in faults.items():
        cause = str(fault).strip().rpartition("\n")[2]
        log.warning("Trial %d is left out. The same command tries it again. %s", number, cause)
