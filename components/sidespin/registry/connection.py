"""The client for a workspace's MLflow, which is a server or a folder."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from mlflow import MlflowClient, MlflowException
from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

from sidespin.registry.sqlite import DATABASE, create_database, follow_move
from sidespin.settings import Settings
from sidespin_models.errors import InfrastructureError


def tracking_uri(settings: Settings) -> str:
    """What to give MLflow as MLFLOW_TRACKING_URI."""
    return settings.registry if is_server(settings) else f"sqlite:///{settings.registry}/{DATABASE}"


def is_server(settings: Settings) -> bool:
    return "://" in settings.registry


@contextmanager
def mlflow_client(settings: Settings) -> Iterator[Any]:
    # MLflow remembers each run's folder by the run's id alone, which a copied workspace shares.
    _artifact_repos_cache.clear()
    try:
        yield _connect(tracking_uri(settings), None if is_server(settings) else settings.registry)
    except MlflowException as error:
        raise InfrastructureError(
            f"MLflow at {settings.registry} failed: {str(error.message).splitlines()[0][:300]} "
            "Check that it is up and that the credentials hold, then run the same command again."
        ) from error


@contextmanager
def tolerating(code: str) -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code != code:
            raise


@cache
def _connect(uri: str, folder: str | None) -> Any:
    logging.getLogger("mlflow").setLevel(logging.ERROR)
    logging.getLogger("alembic").setLevel(logging.ERROR)
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "4")
    if folder is None:
        return MlflowClient(uri, uri)
    if not Path(folder, DATABASE).exists():
        create_database(Path(folder))
    client = MlflowClient(uri, uri)
    if os.access(Path(folder, DATABASE), os.W_OK):
        follow_move(folder)
    return client
