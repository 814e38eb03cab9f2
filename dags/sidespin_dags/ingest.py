"""Takes new and changed SPORT competitions from the inbox into a new data version.

| Task | Does |
|---|---|
| `look` | Lists the competitions in `<inbox>/SPORT/` that are new or changed. It reads no file. |
| `ingest` | Runs once for each of them. Its log names every quarantined row and the reason. |
| `announce` | Updates `data.dvc`, and wakes retraining. It is skipped if the data has not changed. |
| `all_taken_in` | Fails the run if a competition failed. The others are announced all the same. |
| `none_held_back` | Sums up the run in its note, and fails it for as long as a competition is held back. |

A held-back competition stops neither the others nor retraining. Correct it in the inbox, or dismiss it with
`sidespin remove SPORT NAME`.

A competition that is still being uploaded waits for the next run. The schedule is `schedule.ingest` in
`sidespin.yaml`.
"""

import logging
from datetime import timedelta
from typing import Any

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, get_current_context, task
from airflow.sdk.exceptions import AirflowSkipException

from sidespin.approval.markdown import escaped
from sidespin.data.ingestor import IngestResult
from sidespin.data.versions import newest_version, numbered_version
from sidespin.orchestration import NONE_HELD_BACK
from sidespin.steps.ingest import ingest, ingestor_for, look
from sidespin.storage import open_store
from sidespin.workspace import Workspace
from sidespin_dags.notes import write_note
from sidespin_dags.wiring import AlreadyAnnounced, Pipeline, task_settings

log = logging.getLogger(__name__)

_MOST_PER_RUN = 1024
"""Airflow maps over no more by default. The rest wait for the next run."""


def ingest_dag(pipeline: Pipeline) -> DAG:
    with pipeline.dag("ingest", __doc__, pipeline.schedule.ingest) as dag:
        results = ingest_task.partial(sport=pipeline.sport).expand(competition=look_task(pipeline.sport))
        results >> announce.override(outlets=[pipeline.data])(pipeline.sport)
        results >> EmptyOperator(task_id="all_taken_in", trigger_rule="none_failed")
        results >> none_held_back(pipeline.sport)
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
    return ingested.model_dump(mode="json") | {"competition": competition}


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


@task(task_id=NONE_HELD_BACK, trigger_rule="all_done")
def none_held_back(sport: str) -> None:
    """Asks the store, so that a competition shows in every run until someone has dealt with it."""
    pull = get_current_context()["ti"].xcom_pull
    offered = pull(task_ids="look", map_indexes=-1)
    if offered is None:
        raise AirflowSkipException("The inbox could not be listed.")
    results = {
        result["competition"]: IngestResult.model_validate(result)
        for result in pull(task_ids=["ingest"])
        if result
    }
    with task_settings() as settings:
        held_back = {held.competition: held.reason for held in ingestor_for(settings, sport).refusals()}
    details = [f"{name} is held back. {reason}" for name, reason in held_back.items()]
    if held_back:
        details.append(f"Correct it in the inbox, or dismiss it with `sidespin remove {sport} NAME`.")
    warnings = [warning for result in results.values() for warning in result.warnings]
    write_note(_summary(offered, results, list(held_back)), *details, *warnings)
    if held_back:
        raise AlreadyAnnounced(" ".join(details))


def _summary(offered: list[str], results: dict[str, IngestResult], held_back: list[str]) -> str:
    waiting = [name for name, result in results.items() if result.waiting]
    taken_in = {name: result for name, result in results.items() if result.changed and not result.held_back}
    groups = {
        "**Held back:**": held_back,
        "**Failed:**": [name for name in offered if name not in results],
        "Still being uploaded:": waiting,
        "Taken in:": list(taken_in),
    }
    parts = [f"{title} {escaped(', '.join(names), 150)}." for title, names in groups.items() if names]
    if taken_in:
        accepted = sum(result.accepted for result in taken_in.values())
        quarantined = sum(len(result.quarantined) for result in taken_in.values())
        parts.append(f"Rows: {accepted} accepted, {quarantined} quarantined.")
    return " ".join(parts) or "Nothing is new in the inbox."
