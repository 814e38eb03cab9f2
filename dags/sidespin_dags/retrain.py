"""Retrains the SPORT model, judges it against the champion, and registers it as a candidate.

It runs when ingestion has changed the data, and on `schedule.retrain` in `sidespin.yaml`. `pin` fixes the
data version, the settings and the champion for the whole run. If there is nothing to do, `validate` and the
later tasks are skipped. A task that is retried or cleared redoes only what it had not committed.

Each run's **note** gives the verdict and links to the report and the MLflow run, or says why it was skipped.

To try other settings or older data, trigger the DAG and fill in the form. That run is an experiment: it
displaces no waiting candidate.
"""

from datetime import timedelta
from typing import Any

from airflow.sdk import DAG, BaseOperator, BaseOperatorLink, Context, Param, chain, get_current_context, task
from airflow.sdk.exceptions import AirflowSkipException

from sidespin.approval.markdown import escaped
from sidespin.orchestration import GPU_POOL
from sidespin.orchestration.runner import run_step
from sidespin.runs.state import RunState
from sidespin.steps import STEPS, Step
from sidespin.steps.pin import pin
from sidespin.workspace import Workspace
from sidespin_dags.notes import links, write_note
from sidespin_dags.wiring import Pipeline, task_settings

_FORM = {
    "overrides": Param(
        None,
        type=["array", "null"],
        items={"type": "string"},
        title="Overrides",
        description="Settings for this run alone, one key=value a line, such as seed=1.",
    ),
    "data_version": Param(
        None, type=["integer", "null"], minimum=1, title="Data version", description="Left empty, the newest."
    ),
}


def retrain_dag(pipeline: Pipeline) -> DAG:
    with pipeline.dag("retrain", __doc__, pipeline.schedule.retrain, pipeline.data, params=_FORM) as dag:
        steps = [StepOperator(step=step) for step in STEPS]
        steps[-1].outlets = [pipeline.candidate]
        chain(pin_task(pipeline.sport), *steps)
    return dag


@task(task_id="pin", multiple_outputs=False)
def pin_task(sport: str) -> dict[str, Any]:
    form = get_current_context()["params"]
    overrides = [line for line in form["overrides"] or () if line.strip()]
    with task_settings() as settings:
        return pin(settings, sport, overrides, form["data_version"]).model_dump(mode="json")


class ReportLink(BaseOperatorLink):
    name = "Report"

    def get_link(self, operator: "StepOperator", *, ti_key: object) -> str:
        return (operator.state and operator.state.report_url) or ""


class MlflowLink(BaseOperatorLink):
    name = "MLflow run"

    def get_link(self, operator: "StepOperator", *, ti_key: object) -> str:
        return (operator.state and operator.state.mlflow_url) or ""


class StepOperator(BaseOperator):
    """Runs a step on the state of the task before it. It has no templated field, as states quote users."""

    operator_extra_links = (ReportLink(), MlflowLink())

    def __init__(self, *, step: Step, **options: Any) -> None:
        if step.on_ray:
            options |= {"pool": GPU_POOL, "execution_timeout": timedelta(hours=24)}
        super().__init__(task_id=step.name, doc_md=step.summary, **options)
        self.state: RunState | None = None

    def execute(self, context: Context) -> dict[str, Any]:
        [before] = self.upstream_task_ids
        state = RunState.model_validate(context["ti"].xcom_pull(task_ids=before))
        with task_settings() as settings:
            self.state = state = run_step(self.task_id, settings, state)
        if state.outcome == "registered":
            self.log.info("Version %s has the verdict %s. %s", state.version, state.verdict, state.message)
            Workspace.open().follow_reports(state.sport)
            write_note(
                f"Version {state.version} got the verdict **{state.verdict}**{_links(state)}", state.message
            )
        elif state.outcome:
            write_note(f"Skipped. {escaped(state.message, 300)}{_links(state)}")
            # Skipping from here spares the later tasks a wait for the GPU pool, only to skip themselves.
            context["ti"].xcom_push("return_value", state.model_dump(mode="json"))
            raise AirflowSkipException(state.message)
        return state.model_dump(mode="json")


def _links(state: RunState) -> str:
    if state.version and not state.report_url:
        return f" · `sidespin report {state.sport} {state.version}`"
    return links({ReportLink.name: state.report_url, MlflowLink.name: state.mlflow_url})
