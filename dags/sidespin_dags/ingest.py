"""Takes new and changed SPORT competitions from the inbox into a new data version.

| Task | Does |
|---|---|
| `look` | Lists the competitions in `<inbox>/SPORT/` that are new or changed. It reads no file. |
| `ingest` | Runs once for each of them. Its log names every quarantined row and the reason. |
| `announce` | Updates `data.dvc`, and wakes retraining. It is skipped if the data has not changed. |
| `all_taken_in` | Fails the run if a competition failed. The others are announced all the same. |

A competition that is still being uploaded waits for the next run. The schedule is `schedule.ingest` in
`sidespin.yaml`.
"""

import logging
from datetime import timedelta
from typing import Any

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, get_current_context, task
from airflow.sdk.exceptions import AirflowSkipException

from sidespin.data.versions import newest_version, numbered_version
from sidespin.steps.ingest import ingest, look
from sidespin.storage import open_store
from sidespin.workspace import Workspace
from sidespin_dags.wiring import Pipeline, task_settings

log = logging.getLogger(__name__)

_MOST_PER_RUN = 1024
"""Airflow maps over no more by default. The rest wait for the next run."""


def ingest_dag(pipeline: Pipeline) -> DAG:
    with pipeline.dag("ingest", __doc__, pipeline.schedule.ingest) as dag:
        results = ingest_task.partial(sport=pipeline.sport).expand(competition=look_task(pipeline.sport))
        results >> announce.override(outlets=[pipeline.data])(pipeline.sport)
        results >> EmptyOperator(task_id="all_taken_in", trigger_rule="none_failed")
    return dag


@task(task_id="look")
def look_task(sport: str) -> list[str]:
    with task_settings() as settings:
        get_current_context()["ti"].xcom_push(
            "data_version", newest_version(open_store(settings.store)).number
        )
        competitions = look(settings, sport)
    log.info("New or changed: %s.", ", ".join(competitions) or "nothing")
    return competitions[:_MOST_PER_RUN]


@task(
    task_id="ingest",
    multiple_outputs=False,
    map_index_template="{{ competition }}",
    max_active_tis_per_dag=3,
    execution_timeout=timedelta(hours=6),
)
def ingest_task(sport: str, competition: str) -> dict[str, Any]:
    get_current_context()["competition"] = competition
    with task_settings() as settings:
        ingested = ingest(settings, sport, [competition])
    log.info("%d rows of %s are accepted.", ingested.accepted, competition)
    quarantined = [f"{row.video} is quarantined. {row.reason}" for row in ingested.quarantined]
    for warning in (*quarantined, *ingested.held_back.values(), *ingested.warnings):
        log.warning("%s", warning)
    return ingested.model_dump(mode="json")


@task(trigger_rule="all_done")
def announce(sport: str) -> int:
    """Asks the store what has changed: a retried `ingest` cannot tell what its first try committed."""
    looked_at = get_current_context()["ti"].xcom_pull(task_ids="look", key="data_version")
    with task_settings() as settings:
        Workspace.open().follow_data()
        store = open_store(settings.store)
        newest = newest_version(store)
        if looked_at is None or newest.of(sport) == numbered_version(store, looked_at).of(sport):
            raise AirflowSkipException("The data has not changed.")
    return newest.number
