"""Acts on `approved_by` tags on the SPORT versions, at any time.

One run is always under way. Its task `tag` does what `sidespin promote SPORT` does, every
`schedule.approval_seconds`, and holds no worker in between. The run ends once a tag has been answered, or
after a day with `tag` skipped, and the next one begins. The outcome stands on the page in MLflow where the
tag was set.

If MLflow or the store is away, it logs that and looks again later. The promotion DAG sends the notice.
Pause this DAG to have tags acted on only while a promotion run waits.
"""

import logging
from datetime import UTC, datetime, timedelta

from airflow.sdk import DAG, task

from sidespin.registry.ledger import read_ledger
from sidespin.registry.standing import describe
from sidespin.workspace import Workspace
from sidespin_dags.wiring import Pipeline
from sidespin_models.errors import SidespinError

log = logging.getLogger(__name__)

_START = datetime(2025, 1, 1, tzinfo=UTC)
"""Any past date. Without one, Airflow gives the second run the date of the first, and never creates it."""
_LONGEST_RUN = timedelta(days=1)
"""Each look adds to the run's one log and to Airflow's database, and only ended runs can be cleaned up."""


def approve_dag(pipeline: Pipeline) -> DAG:
    with pipeline.dag("approve", __doc__, None, schedule="@continuous", start_date=_START) as dag:
        tag.override(poke_interval=pipeline.schedule.approval_seconds)(pipeline.sport)
    return dag


@task.sensor(mode="reschedule", timeout=_LONGEST_RUN.total_seconds(), soft_fail=True)
def tag(sport: str) -> bool:
    try:
        workspace = Workspace.open()
        if not (known := len(read_ledger(workspace.store, sport).entries)):
            return False
        workspace.promote(sport)
        answered = [one for one in read_ledger(workspace.store, sport).entries[known:] if one.self_declared]
    except (SidespinError, OSError) as error:  # A failed run is followed at once by another, without end.
        log.warning("%s", error)
        return False
    for entry in answered:
        log.info("%s %s", describe(entry), entry.reason)
    return bool(answered)
