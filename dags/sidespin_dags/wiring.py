"""What every task has in common: its workspace, its retries, its failure notice."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from airflow.sdk import DAG, Asset, AssetOrTimeSchedule, Context, CronTriggerTimetable
from airflow.sdk.exceptions import AirflowFailException

from sidespin.notifications import notify
from sidespin.orchestration import dag_id
from sidespin.runs.lineage import refuse_replaced_software
from sidespin.settings import Schedule, Settings
from sidespin.signals import exit_on
from sidespin.workspace import Workspace
from sidespin_models.errors import InputError


class AlreadyAnnounced(AirflowFailException):
    """Fails a task for all to see, over something that has had its notice."""


@dataclass(frozen=True)
class Pipeline:
    """What one sport's DAGs are built from."""

    sport: str
    schedule: Schedule

    @property
    def data(self) -> Asset:
        """Updated when the sport's data has changed. Like `candidate`, it only wakes a DAG."""
        return Asset(f"sidespin_{self.sport}_data")

    @property
    def candidate(self) -> Asset:
        """Updated when a version has been registered."""
        return Asset(f"sidespin_{self.sport}_candidate")

    def dag(
        self, work: str, page: str | None, cron: str | None, woken_by: Asset | None = None, **options: Any
    ) -> DAG:
        """`page` is the DAG's documentation in Markdown, whose first line is its description."""
        page = (page or work).replace("SPORT", self.sport)
        clock = CronTriggerTimetable(cron, timezone="UTC") if cron else None
        assets = [woken_by] if woken_by else None
        both = AssetOrTimeSchedule(timetable=clock, assets=assets) if clock and assets else None
        options.setdefault("schedule", both or clock or assets)
        return DAG(
            dag_id(self.sport, work),
            description=page.splitlines()[0],
            doc_md=page,
            catchup=False,
            max_active_runs=1,
            max_consecutive_failed_dag_runs=0,  # One held-back competition must not get ingestion paused.
            tags={"sidespin", self.sport},
            default_args={
                "owner": "sidespin",
                "retries": 3,
                "retry_delay": timedelta(minutes=1),
                "retry_exponential_backoff": 3,
                "execution_timeout": timedelta(hours=1),
                "on_failure_callback": notify_failure,
            },
            **options,
        )


@contextmanager
def task_settings() -> Iterator[Settings]:
    """Surrounds a task's work, and gives it today's settings. A user's error is not tried again."""
    refuse_replaced_software()
    try:
        # Airflow's own answer to SIGTERM lets the work go on until it is killed, and would leave Ray behind.
        with exit_on(signal.SIGTERM):
            workspace = Workspace.open()
            workspace.check_store()
            yield workspace.settings
    except InputError as error:
        raise AirflowFailException(str(error)) from error


def notify_failure(context: Context) -> None:
    """Airflow calls this once a task has no retries left."""
    task = context["ti"]
    cause = context.get("exception") or "Its worker was lost, or it was stopped."
    if not isinstance(cause, AlreadyAnnounced):
        notify(f"{task.dag_id} failed in {task.task_id}, in the run {task.run_id}. {cause}")
