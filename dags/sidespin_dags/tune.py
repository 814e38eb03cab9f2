"""Searches for better settings of the SPORT model, on folds of the competitions outside the test set.

It runs only when it is triggered. It registers nothing and changes no setting: the run's **note** gives the
best settings for `sidespin.yaml`, and says how far their gain can be believed. The `result` task's log lists
every trial. A task that is retried or cleared scores only the folds that are not done.

Fields that are left empty come from `SPORT.tuning` in `sidespin.yaml`.
"""

import logging
from typing import Any

from airflow.sdk import DAG, Param, chain, get_current_context, task

from sidespin.runs.context import RunContext
from sidespin.runs.state import RunState
from sidespin.steps import TUNING_STEPS
from sidespin.steps.pin import pin_tuning
from sidespin_dags.notes import LONGEST_NOTE, links, write_note
from sidespin_dags.retrain import MlflowLink, StepOperator
from sidespin_dags.wiring import Pipeline, task_settings

log = logging.getLogger(__name__)

_FORM = {
    "trials": Param(None, type=["integer", "null"], minimum=2, title="Trials"),
    "folds": Param(None, type=["integer", "null"], minimum=2, title="Folds"),
    "search": Param(
        None,
        type=["array", "null"],
        items={"type": "string"},
        title="Search space",
        description="One key=values a line, such as model.training.rate={times: 4}.",
    ),
}


def tune_dag(pipeline: Pipeline) -> DAG:
    with pipeline.dag("tune", __doc__, None, params=_FORM) as dag:
        steps = [StepOperator(step=step) for step in TUNING_STEPS]
        chain(pin_task(pipeline.sport), *steps)
        result_task(steps[-1].output)
    return dag


@task(task_id="pin", multiple_outputs=False)
def pin_task(sport: str) -> dict[str, Any]:
    form = get_current_context()["params"]
    search = [line for line in form["search"] or () if line.strip()]
    with task_settings() as settings:
        return pin_tuning(settings, sport, search, form["trials"], form["folds"]).model_dump(mode="json")


@task(task_id="result", multiple_outputs=False)
def result_task(state: dict[str, Any]) -> dict[str, Any]:
    from sidespin.tuning.results import TuningResult
    from sidespin.tuning.search import Search

    with task_settings() as settings:
        result = TuningResult.of(Search(RunContext(settings, RunState.model_validate(state))))
    for trial in result.trials:
        log.info(
            "Trial %d: %s, with %s", trial.number, trial.error or f"loss {trial.loss:.4g}", trial.settings
        )
    log.info("%s\n%s", result.message, result.as_yaml())
    headline = f"Trial {result.best_trial} is the best{links({MlflowLink.name: result.mlflow_url})}"
    block = f"\n\n```yaml\n{result.as_yaml()}```"
    fits = len(headline + block) < LONGEST_NOTE / 2
    write_note(headline + (block if fits else ". Its settings are in the log of `result`."), result.message)
    return result.model_dump(mode="json")
