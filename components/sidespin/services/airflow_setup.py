"""Readies the Airflow that the environment names: its database, the GPU pool and the DAGs.

Airflow reads its settings when it is imported, so `up` runs this as a process of its own.
"""

import sys
from collections.abc import Mapping
from typing import Any

from sidespin.services.airflow_home import GPU_POOL
from sidespin_models.errors import InputError


def set_up() -> Mapping[str, Any]:
    """Returns the DAGs by their ids."""
    from airflow import settings
    from airflow.dag_processing.dagbag import DagBag
    from airflow.models.pool import Pool
    from airflow.utils.db import upgradedb

    upgradedb()
    if Pool.get_pool(GPU_POOL) is None:
        Pool.create_or_update_pool(GPU_POOL, 1, "sidespin's steps on Ray", include_deferred=False)
    bag = DagBag(settings.DAGS_FOLDER)
    for error in bag.import_errors.values():
        cause = error.strip().splitlines()[-1]
        raise InputError(f"The DAGs do not load ({cause}). Check the cron expressions under `schedule`.")
    return bag.dags


if __name__ == "__main__":
    try:
        set_up()
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
