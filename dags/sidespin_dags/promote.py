"""Waits for a decision on the SPORT candidates, then checks the live model.

**To approve**, open the version of `sidespin-SPORT` in MLflow's model registry, and add the tag `approved_by`
with your name. `sidespin approve SPORT VERSION` and `sidespin reject SPORT VERSION` end the wait too.

| Task | Does |
|---|---|
| `candidates` | Acts on the tags that are already there, and lists the versions that nobody has decided on. |
| `decision` | Acts on new tags every `schedule.approval_seconds`, and holds no worker in between. |
| `check_live` | Proves that MLflow's `champion` has the approved weights, and that they work. |

The wait ends when each of those versions has been decided on, has lapsed, or has been superseded by a newer
scheduled candidate. The DAG runs when a version is registered, and on `schedule.promote` in `sidespin.yaml`,
which finds the versions that were registered outside Airflow, and is skipped if there are none.
"""

import logging
from datetime import timedelta
from typing import Any

from airflow.sdk import DAG, task
from airflow.sdk.exceptions import AirflowSkipException

from sidespin.registry.ledger import Ledger, read_ledger
from sidespin.storage import open_store
from sidespin.workspace import Workspace
from sidespin_dags.notes import links, write_note
from sidespin_dags.wiring import Pipeline, task_settings

log = logging.getLogger(__name__)

_LONGEST_WAIT = timedelta(days=3650)
"""Airflow wants a limit, but a candidate that waits is no failure."""


def promote_dag(pipeline: Pipeline) -> DAG:
    with pipeline.dag("promote", __doc__, pipeline.schedule.promote, pipeline.candidate) as dag:
        waiting = decision.override(poke_interval=pipeline.schedule.approval_seconds)
        waiting(pipeline.sport, candidates(pipeline.sport)) >> check_live(pipeline.sport)
    return dag


@task
def candidates(sport: str, dag_run: Any = None) -> list[int]:
    with task_settings() as settings:
        generation = read_ledger(open_store(settings.store), sport).generation
    ledger, versions = _act_on_tags(sport)
    write_note(_waiting(ledger, versions))
    if not versions and ledger.generation == generation and dag_run.run_type == "scheduled":
        raise AirflowSkipException("No version waits, and the champion has not changed.")
    return versions


@task.sensor(mode="reschedule", timeout=_LONGEST_WAIT.total_seconds())
def decision(sport: str, versions: list[int]) -> bool:
    """Every tag is acted on here. A newer candidate gets its own wait, in the run that follows this one."""
    return not versions or set(versions).isdisjoint(_act_on_tags(sport)[1])


@task
def check_live(sport: str) -> int | None:
    from sidespin.approval import decisions

    with task_settings() as settings:
        champion = decisions.check_live(settings, sport)
    finding = f"Version {champion} is live, and works." if champion else "There is no champion yet."
    log.info("%s", finding)
    write_note(finding)
    return champion


def _waiting(ledger: Ledger, versions: list[int]) -> str:
    """For the run's note, which has room for the links of the newest few."""
    if not versions:
        return "No version waits for a decision."
    reports = {f"Report on version {n}": ledger.candidate(n).report_url for n in versions[-3:]}
    named = ", ".join(f"version {n} ({ledger.candidate(n).verdict})" for n in versions[-10:])
    return f"Waiting for a decision on {named}{links(reports)}"


def _act_on_tags(sport: str) -> tuple[Ledger, list[int]]:
    """Returns the ledger afterwards, and the versions that are still open."""
    from sidespin.approval import decisions

    with task_settings() as settings:
        ledger = decisions.promote(settings, sport)
        Workspace.open().follow_reports(sport)
    versions = [version for version in ledger.candidates if ledger.is_open(version)]
    for version in versions:
        candidate = ledger.candidate(version)
        report = candidate.report_url or f"`sidespin report {sport} {version}`"
        log.info(
            "Version %d is undecided, with the verdict %s. Report: %s", version, candidate.verdict, report
        )
    return ledger, versions
