"""What a task does inside its pod, whatever its work: it takes the Secret, and outlasts an outage."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from tenacity import Retrying, before_sleep_log, retry_if_exception, stop_after_attempt, wait_exponential

from sidespin.storage import open_store
from sidespin_models.errors import InputError

log = logging.getLogger(__name__)

Result = TypeVar("Result")

SECRET_FOLDER = Path("/etc/sidespin")
RETRIES = 2
PAUSE_SECONDS = 60
"""Before the first retry. It doubles for each further one."""


def export_secret() -> None:
    """Make a variable of each key of the Secret. Call it first, as some libraries read theirs on import.

    As the container's own variables, the keys would have to be listed in advance. Kubeflow's launcher shares
    the container, and would also take sidespin's S3 endpoint, keys and proxy for its own.
    """
    for path in SECRET_FOLDER.glob("*"):
        if path.name.isidentifier():  # Others are files for variables to name, such as ca.crt.
            # KubeRay dictates the key of Ray's token.
            name = "RAY_AUTH_TOKEN" if path.name == "auth_token" else path.name
            os.environ[name] = path.read_text(encoding="utf-8").rstrip("\r\n")


def retried(work: Callable[[], Result]) -> Result:
    """Some installations of Kubeflow retry only a pod that was lost, and not one whose task failed."""

    def with_current_keys() -> Result:
        # Kubernetes renews the files when the Secret changes, as it does for temporary keys.
        export_secret()
        open_store.cache_clear()
        return work()

    return Retrying(
        retry=retry_if_exception(
            lambda error: isinstance(error, Exception) and not isinstance(error, InputError)
        ),
        stop=stop_after_attempt(1 + RETRIES),
        wait=wait_exponential(PAUSE_SECONDS),
        before_sleep=before_sleep_log(log, logging.WARNING),
        reraise=True,
    )(with_current_keys)
