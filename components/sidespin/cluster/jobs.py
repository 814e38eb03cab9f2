"""Runs a step as a job on an existing Ray cluster, through the Jobs API.

Ray's own client has no timeouts, and lets RAY_ADDRESS overrule the address that it is given, so this speaks
the REST API itself.
"""

import itertools
import logging
import os
import shlex
import signal
import time
import uuid
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import requests
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from sidespin.cluster.driver import MARK, REQUEST, SELF_TEST, SURVEY, JobRequest, LogLine
from sidespin.compute.resources import Capacity
from sidespin.compute.self_test import SelfTest
from sidespin.hashing import digest
from sidespin.runs.lineage import code_version
from sidespin.runs.state import RunState
from sidespin.settings import Settings
from sidespin.signals import exit_on
from sidespin.steps import Step
from sidespin_models.encoders.weights import NEAR
from sidespin_models.errors import InfrastructureError, InputError, SidespinError
from sidespin_models.interface import Json

log = logging.getLogger(__name__)
chatter = logging.getLogger("job")
"""What the libraries in a job print. Airflow's task log shows it; the command line does not."""

logging.getLogger("websockets").setLevel(logging.INFO)  # Its debug lines show the token.

TOKEN = "RAY_AUTH_TOKEN"

T = TypeVar("T")
_DRIVER = "sidespin.cluster.driver"
# The autoscaler would complain every few seconds of each worker that it may not add.
_PLAIN_LOG = {"RAY_COLOR_PREFIX": "0", "RAY_SCHEDULER_EVENTS": "0"}
_UNDER_WAY = ("PENDING", "RUNNING")
_POLL_SECONDS = 1
_OUTAGE_SECONDS = 60
_SLOW_START_SECONDS = 30
_RECONNECT_SECONDS = 15


def run_as_job(step: Step, settings: Settings, state: RunState) -> RunState:
    """Run the step on the cluster, or reattach to the job that already runs it."""
    key = digest(settings.store, state.plan, state.selection, code_version())[:12]
    job = _current_attempt(settings.ray, f"sidespin-{state.sport}-{step.name}-{key}")
    return RunState.model_validate(job.see_through(step.name, JobRequest(settings=settings, state=state)))


def check_cluster(settings: Settings) -> str:
    """Have an existing cluster supply the workers that a run needs, or raise what a run would."""
    job = RayJob(settings.ray, f"sidespin-{SURVEY}-{uuid.uuid4().hex[:12]}")
    capacity = Capacity(**job.see_through(SURVEY, JobRequest(settings=settings)))
    offer = f"CPUs now: {sum(capacity.node_cpus):g}, GPUs now: {capacity.gpus}"
    return f"{settings.ray} has the same sidespin. {offer}"


def self_test_as_job(settings: Settings) -> SelfTest:
    job = RayJob(settings.ray, f"sidespin-{SELF_TEST}-{uuid.uuid4().hex[:12]}")
    return SelfTest.model_validate(job.see_through(SELF_TEST, JobRequest(settings=settings)))


@dataclass(frozen=True)
class RayJob:
    address: str
    name: str

    def details(self) -> Json | None:
        """None if the cluster has no such job."""
        answer = self._call("GET", self.name)
        return None if answer.status_code == 404 else self._content(answer)

    def see_through(self, work: str, request: JobRequest) -> Json:
        """Submit the job unless it exists, relay its log, and return its result.

        A cancellation stops the job. A fault on this side leaves it running, for the retry to reattach to.
        """
        with exit_on(signal.SIGTERM):
            try:
                self._submit(work, request)
                return self._follow()
            except BaseException as error:
                # Ctrl-C, SIGTERM and Airflow's timeout are the ones that are not an Exception.
                if not isinstance(error, Exception):
                    self._stop()
                raise

    def _submit(self, work: str, request: JobRequest) -> None:
        variables = {REQUEST: request.encoded(), NEAR: os.environ.get(NEAR, "/")} | _PLAIN_LOG
        answer = self._call(
            "POST",
            json={
                "submission_id": self.name,
                "entrypoint": shlex.join(["python", "-m", _DRIVER, work, code_version()]),
                "runtime_env": {"env_vars": variables},
            },
        )
        if not answer.ok and self.details():
            log.info("Reattached to the Ray job %s.", self.name)
        else:
            self._content(answer)
            log.info("Submitted the Ray job %s to %s.", self.name, self.address)

    def _follow(self) -> Json:
        last = LogLine()
        for text in self._log():
            last = _relay(text) or last
        if last.result is not None:
            return last.result
        if last.fault:
            raise (InputError if last.users_fault else InfrastructureError)(last.text)
        details = _patiently(self._state)
        ending = "was stopped" if details["status"] == "STOPPED" else "failed"
        cause = "\n".join(str(details.get("message") or "").splitlines()[-12:])
        raise InfrastructureError(
            f"The Ray job {self.name} {ending}. Its finished work is kept, so run it again.\n{cause}"
        )

    def _log(self) -> Iterator[str]:
        """Each line of the job's log once, until the job has ended. Ray always sends it from the start."""
        self._await_start()
        seen = 0
        while _patiently(self._under_way):
            with closing(self._live_log()) as lines:
                for text in itertools.islice(lines, seen, None):
                    seen += 1
                    yield text
        yield from _patiently(self._whole_log)[seen:]

    def _await_start(self) -> None:
        for polls in itertools.count(1):
            if _patiently(self._state)["status"] != "PENDING":
                return
            if polls * _POLL_SECONDS % _SLOW_START_SECONDS == 0:
                log.info("Waiting for Ray's head to start the job %s.", self.name)
            time.sleep(_POLL_SECONDS)

    def _live_log(self) -> Generator[str]:
        """The lines as they are written, until the job ends or the connection does."""
        url = f"ws{self.address.removeprefix('http')}/api/jobs/{self.name}/logs/tail"
        seen, unfinished = 0, ""
        try:
            with connect(
                url,
                additional_headers=_authorization(),
                compression=None,  # The dashboard would end the connection without a word.
                max_size=None,
                ping_interval=None,  # It answers neither pings nor a goodbye.
                close_timeout=0,
            ) as socket:
                while True:
                    try:
                        *lines, unfinished = (unfinished + str(socket.recv(_POLL_SECONDS))).split("\n")
                    except TimeoutError:
                        if not _patiently(self._under_way):
                            return
                    else:
                        seen += len(lines)
                        yield from lines
        except (OSError, WebSocketException):
            # Behind a proxy that passes no WebSocket, this is the only way to the log.
            yield from _patiently(self._whole_log)[seen:]
        reconnect = time.monotonic() + _RECONNECT_SECONDS
        while time.monotonic() < reconnect and _patiently(self._under_way):
            time.sleep(_POLL_SECONDS)

    def _whole_log(self) -> list[str]:
        """The lines that are finished."""
        return self._content(self._call("GET", f"{self.name}/logs"))["logs"].split("\n")[:-1]

    def _state(self) -> Json:
        return self._content(self._call("GET", self.name))

    def _under_way(self) -> bool:
        return self._state()["status"] in _UNDER_WAY

    def _stop(self) -> None:
        with suppress(SidespinError):
            self._content(self._call("POST", f"{self.name}/stop"))
            log.warning("Stopped the Ray job %s.", self.name)
            return
        log.warning("The Ray job %s could not be stopped. See %s.", self.name, self.address)

    def _call(self, method: str, path: str = "", **options: Any) -> requests.Response:
        try:
            url = f"{self.address}/api/jobs/{path}"
            return requests.request(method, url, headers=_authorization(), timeout=(10, 120), **options)
        except requests.RequestException as error:
            # The error's own text may show the token.
            raise InfrastructureError(
                f"Ray at {self.address} does not answer ({type(error).__name__}). Check that it is up, "
                "and that `ray` in sidespin.yaml is its dashboard's URL."
            ) from None

    def _content(self, answer: requests.Response) -> Json:
        if answer.status_code in (401, 403):
            raise InputError(f"Ray at {self.address} did not accept a token. Set {TOKEN} to the cluster's.")
        if answer.ok:
            with suppress(requests.JSONDecodeError):
                return answer.json()
        problem = answer.text.strip().rpartition("\n")[2][:300]
        raise InfrastructureError(
            f"Ray's Jobs API at {self.address} answered {answer.status_code}: {problem}"
        )


def _current_attempt(address: str, name: str) -> RayJob:
    """The attempt that is under way, or else the next: Ray never takes a name twice."""
    for attempt in itertools.count(1):
        job = RayJob(address, f"{name}-{attempt}")
        details = job.details()
        if details is None or details["status"] in _UNDER_WAY:
            break
    return job


def _authorization() -> dict[str, str]:
    token = os.environ.get(TOKEN, "").strip()
    return {"Authorization": f"Bearer {token}"} if token else {}


def _patiently(call: Callable[[], T]) -> T:
    """Sit out a short outage of the dashboard."""
    retrying = Retrying(
        retry=retry_if_exception_type(InfrastructureError),
        stop=stop_after_delay(_OUTAGE_SECONDS),
        wait=wait_fixed(_POLL_SECONDS),
        reraise=True,
    )
    return retrying(call)


def _relay(text: str) -> LogLine | None:
    """Pass a line of the job's log on, unless it is the job's last word: that is returned."""
    if not text.startswith(MARK):
        if text.strip():
            chatter.info("%s", text)
        return None
    line = LogLine.model_validate_json(text.removeprefix(MARK))
    if line.fault or line.result is not None:
        return line
    log.log(line.level, "%s", line.text)
    return None
