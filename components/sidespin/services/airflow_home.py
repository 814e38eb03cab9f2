"""An Airflow of the workspace's own, which shares nothing with any other that the user has."""

import os
import secrets
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sidespin.orchestration import GPU_POOL
from sidespin.services.process import LOOPBACK
from sidespin.workspace import Workspace
from sidespin_models.errors import InputError

# Airflow parses only files that have the words Airflow and DAG in them.
DAG_FILE = '''\
"""sidespin's Airflow DAGs."""

from sidespin_dags.factory import create_dags

create_dags()
'''


def prepare_home(workspace: Workspace, name: str) -> tuple[Path, dict[str, str]]:
    """Make an AIRFLOW_HOME in the workspace. Returns it, and the whole environment to run Airflow in."""
    home = workspace.folder / ".sidespin" / name
    (home / "dags").mkdir(parents=True, exist_ok=True)
    home.chmod(0o700)
    (home / "dags" / "sidespin_pipelines.py").write_text(DAG_FILE)
    # Else Airflow writes its defaults here, with absolute paths that break when the workspace is moved.
    (home / "airflow.cfg").touch()
    # The user's own AIRFLOW variables might name a production database.
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("AIRFLOW")}
    return home, inherited | {
        "SIDESPIN_WORKSPACE": str(workspace.folder),
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__API__HOST": LOOPBACK,
        "AIRFLOW__API__SECRET_KEY": secrets.token_hex(32),
        "AIRFLOW__API_AUTH__JWT_SECRET": secrets.token_hex(64),
        "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
        "AIRFLOW__CORE__HOSTNAME_CALLABLE": "socket.gethostname",
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
    }


def set_up() -> Mapping[str, Any]:
    """Returns the DAGs by their ids."""
    from airflow import settings
    from airflow.dag_processing.dagbag import DagBag
    from airflow.models.pool import Pool
    from airflow.utils.db import upgradedb

    if os.environ["AIRFLOW_HOME"] != settings.AIRFLOW_HOME:
        raise RuntimeError(f"This process already has an Airflow, in {settings.AIRFLOW_HOME}.")
    upgradedb()
    if Pool.get_pool(GPU_POOL) is None:
        Pool.create_or_update_pool(GPU_POOL, 1, "sidespin's steps on Ray", include_deferred=False)
    bag = DagBag(settings.DAGS_FOLDER)
    for error in bag.import_errors.values():
        cause = error.strip().splitlines()[-1]
        raise InputError(f"The DAGs do not load ({cause}). Check the cron expressions under `schedule`.")
    return bag.dags


# Airflow reads its settings when it is imported, so `up` runs this as a process of its own.
if __name__ == "__main__":
    try:
        set_up()
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
