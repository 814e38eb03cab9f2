"""The entry point of a job on an existing Ray cluster: `python -m sidespin.cluster.driver WORK VERSION`.

It talks to the submitter through its log, in marked lines of JSON. That needs no store, so it still works
when the fault to report is that the cluster cannot reach the store.
"""

import base64
import dataclasses
import logging
import os
import sys
from pathlib import Path

from pydantic import BaseModel

from sidespin.cluster.evaluation import evaluate_on_cluster
from sidespin.compute.resources import Capacity
from sidespin.compute.self_test import self_test_on_ray
from sidespin.compute.session import connect, ray_session
from sidespin.runs.lineage import code_version
from sidespin.runs.state import RunState
from sidespin.settings import Settings
from sidespin.steps import STEPS_BY_NAME
from sidespin_models.errors import InputError, SidespinError
from sidespin_models.interface import Json

REQUEST = "SIDESPIN_REQUEST"
SURVEY = "survey"
SELF_TEST = "self-test"
"""The works that are no step: to get workers and report the cluster's capacity, and to try its GPUs."""
MARK = "sidespin> "


class JobRequest(BaseModel):
    settings: Settings
    state: RunState | None = None

    def encoded(self) -> str:
        """Ray would expand a `$NAME` in a plain value."""
        return base64.b64encode(self.model_dump_json().encode()).decode()


class LogLine(BaseModel):
    """A log message, the result, or a fault. Other versions must understand it, to hear that they differ."""

    text: str = ""
    level: int = logging.INFO
    result: Json | None = None
    fault: bool = False
    users_fault: bool = False

    def say(self) -> None:
        # One write, which starts its own line, because Ray prints the workers' output here too.
        sys.stdout.write(f"\n{MARK}{self.model_dump_json(exclude_defaults=True)}\n")
        sys.stdout.flush()


class _Relay(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        LogLine(text=record.getMessage(), level=record.levelno).say()


def main(work: str, version: str) -> int:
    for logger in map(logging.getLogger, ("sidespin", "sidespin_models")):
        logger.handlers, logger.propagate = [_Relay()], False
        logger.setLevel(logging.INFO)
    try:
        if version != code_version():
            raise InputError(
                f"The Ray cluster has sidespin {code_version()}, and this machine has {version}. "
                "Install the same on both."
            )
        with ray_session():
            result = _do(work, JobRequest.model_validate_json(base64.b64decode(os.environ[REQUEST])))
    except SidespinError as error:
        LogLine(text=str(error), fault=True, users_fault=isinstance(error, InputError)).say()
        return 1
    LogLine(result=result).say()
    return 0


def _do(work: str, request: JobRequest) -> Json:
    settings, state = request.settings, request.state
    if work == SELF_TEST:
        return self_test_on_ray(settings).model_dump(mode="json")
    if state is None:
        connect(settings)
        return dataclasses.asdict(Capacity.usable(settings, settings.compute, settings.compute.workers))
    if "://" not in settings.store and not Path(settings.store).is_dir():
        raise InputError(
            f"The Ray cluster cannot see the store, {settings.store}. Use s3:// or a shared disk."
        )
    step = evaluate_on_cluster if work == "evaluate" else STEPS_BY_NAME[work]
    return step(settings, state).model_dump(mode="json")


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
