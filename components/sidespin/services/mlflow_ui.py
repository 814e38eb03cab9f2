"""MLflow's UI for a registry that is a folder, behind a login."""

import secrets
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from sidespin.registry.connection import tracking_uri
from sidespin.registry.sqlite import artifact_root
from sidespin.registry.tracking import Registry
from sidespin.services.process import LOOPBACK, Service, is_serving, local_url
from sidespin.settings import Settings
from sidespin.sports import SPORTS

_ACCOUNTS = "mlflow-accounts.db"
_AUTH_SETTINGS = f"""\
[mlflow]
default_permission = NO_PERMISSIONS
database_uri = sqlite:///{_ACCOUNTS}
# Without this, every request pays for a password hash.
auth_cache_ttl_seconds = 60
"""


def mlflow_service(
    settings: Settings, folder: Path, environment: Mapping[str, str], port: int, user: str, password: str
) -> Service:
    """`folder` must be closed to other users. The server runs in it."""
    Registry(settings, next(iter(SPORTS))).check()  # Creates the tables.
    (folder / _ACCOUNTS).unlink(missing_ok=True)  # MLflow takes the password only when it makes the account.
    (folder / "mlflow-auth.ini").write_text(_AUTH_SETTINGS)
    options = ["--app-name", "basic-auth", "--host", LOOPBACK, "--port", str(port), "--workers", "1"]
    options += ["--backend-store-uri", tracking_uri(settings)]
    options += ["--no-serve-artifacts", "--default-artifact-root", artifact_root(settings.registry)]
    variables = {
        "MLFLOW_AUTH_CONFIG_PATH": str(folder / "mlflow-auth.ini"),
        "MLFLOW_AUTH_ADMIN_USERNAME": user,
        "MLFLOW_AUTH_ADMIN_PASSWORD": password,
        "MLFLOW_FLASK_SERVER_SECRET_KEY": secrets.token_hex(32),
        # Features that sidespin does not use, the first of which takes 2 GB.
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
    }
    return Service(
        "The MLflow UI",
        [sys.executable, "-m", "mlflow", "server", *options],
        {**environment, **variables},
        folder / "mlflow.log",
        partial(is_serving, f"{local_url(port)}/health"),
    )
