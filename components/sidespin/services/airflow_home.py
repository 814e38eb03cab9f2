"""An Airflow of the workspace's own, which shares nothing with any other that the user has."""

import os
import secrets
from pathlib import Path

from sidespin.services.service import LOOPBACK
from sidespin.workspace import Workspace

GPU_POOL = "sidespin_gpu"

# Airflow parses only files that have the words Airflow and DAG in them.
DAG_FILE = '''\
"""sidespin's Airflow DAGs."""

from sidespin_dags.factory import create_dags

create_dags()
'''


def dag_id(sport: str, work: str) -> str:
    """`work` is ingest, retrain or promote."""
    return f"sidespin_{sport}_{work}"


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
