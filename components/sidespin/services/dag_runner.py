"""Runs the DAGs under real Airflow in this process, one when asked, with no scheduler or server.

with dag_runner(workspace) as airflow:
    ingested = airflow.ingest("skating")
    state = airflow.retrain("skating")
"""

import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from typing import Any, TextIO

from sidespin.compute.session import ray_session
from sidespin.data.ingestor import IngestResult
from sidespin.data.versions import newest_version
from sidespin.orchestration import NONE_HELD_BACK, dag_id
from sidespin.runs.state import RunState
from sidespin.services.airflow_home import prepare_home, set_up
from sidespin.signals import exit_on
from sidespin.workspace import Workspace
from sidespin_models.errors import InfrastructureError, InputError
from sidespin_models.interface import Json


@dataclass(frozen=True)
class DagRunner:
    """A failed task is not tried again: its own exception is raised. Assets wake nothing."""

    workspace: Workspace
    dags: Mapping[str, Any]
    log: TextIO

    def ingest(self, sport: str) -> IngestResult:
        """What the competitions' tasks took in, together."""
        results = list(map(IngestResult.model_validate, self._run(sport, "ingest").get("ingest", [])))
        return IngestResult(
            data_version=newest_version(self.workspace.store).number,
            changed=any(ingested.changed for ingested in results),
            accepted=sum(ingested.accepted for ingested in results),
            quarantined=[row for ingested in results for row in ingested.quarantined],
            held_back={name: why for ingested in results for name, why in ingested.held_back.items()},
            waiting=[name for ingested in results for name in ingested.waiting],
            warnings=[warning for ingested in results for warning in ingested.warnings],
        )

    def retrain(self, sport: str, overrides: Sequence[str] = (), data_version: int | None = None) -> RunState:
        results = self._run(sport, "retrain", {"overrides": list(overrides), "data_version": data_version})
        return next(RunState.model_validate(state) for [state] in results.values() if state["outcome"])

    def tune(self, sport: str, search: Sequence[str] = (), trials: int | None = None) -> Json | None:
        """What `sidespin tune --json` prints. None without enough data."""
        return self._run(sport, "tune", {"search": list(search), "trials": trials}).get("result", [None])[0]

    def promote(self, sport: str) -> int | None:
        """The champion. Tag a candidate first, or this waits until someone decides."""
        return self._run(sport, "promote").get("check_live", [None])[0]

    def _run(self, sport: str, work: str, form: dict[str, Any] | None = None) -> dict[str, list[Any]]:
        """What each task returned; a mapped task has several results."""
        dag = self.dags[dag_id(sport, work)]
        faults: dict[str, Exception | None] = {}
        for task in dag.tasks:
            task.retries = 0
            task.on_failure_callback = [
                lambda context: faults.setdefault(context["ti"].task_id, context.get("exception"))
            ]
        # Each task leaves Airflow's SIGTERM handler behind, which the block takes away again.
        with redirect_stdout(self.log), exit_on(signal.SIGTERM):
            run = dag.test(run_conf=form)
            results = _results(run)
        held_back = faults.pop(NONE_HELD_BACK, None)  # The result names those competitions.
        for fault in filter(None, faults.values()):
            raise fault.__cause__ if isinstance(fault.__cause__, InputError) else fault
        if run.state != "success" and not held_back:
            raise InfrastructureError(f"The DAG {dag.dag_id} failed. {self.log.name} says why.")
        return results


@contextmanager
def dag_runner(workspace: Workspace) -> Iterator[DagRunner]:
    """The DAG runs inside the block share one Ray, and Airflow logs to `.sidespin/dag-runner/airflow.log`.

    Airflow reads its settings when it is imported, so a process can do this for one workspace only.
    """
    home, environment = prepare_home(workspace, "dag-runner")
    # Left open, as Airflow's logging stays in place, and has more to say when the process ends.
    log = (home / "airflow.log").open("a", buffering=1)
    with workspace.lock("dag-runner"), _environment(environment), ray_session():
        with redirect_stdout(log):
            dags = set_up()
        yield DagRunner(workspace, dags, log)


def _results(run: Any) -> dict[str, list[Any]]:
    from airflow.models.xcom import XComModel
    from airflow.utils.session import create_session

    results: dict[str, list[Any]] = {}
    with create_session() as session:
        query = XComModel.get_many(run_id=run.run_id, dag_ids=run.dag_id, key="return_value")
        for row in session.scalars(query):
            results.setdefault(row.task_id, []).append(XComModel.deserialize_value(row))
    return results


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    earlier = dict(os.environ)
    for name in earlier.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables.keys() - earlier.keys():
            del os.environ[name]
        os.environ.update(earlier)
