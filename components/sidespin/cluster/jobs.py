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
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import requests
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from sidespin.cluster.driver import MARK, REQUEST, SELF_TEST, SURVEY, JobRequest, LogLine
from sidespin.compute.resources import Capacity, uses_gpus
from sidespin.compute.self_test import SelfTest
from sidespin.hashing import digest
from sidespin.runs.context import RunContext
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

TOKEN = "RAY_AUTH_TOKEN"

_UNDER_WAY = ("PENDING", "RUNNING")
_POLL_SECONDS = 1
_OUTAGE_SECONDS = 60


def run_as_job(step: Step, settings: Settings, state: RunState) -> RunState:
    """Run the step on the cluster, or reattach to the job that already runs it."""
    key = digest(settings.store, state.plan, state.selection, code_version())[:12]
    job, under_way = _current_attempt(settings.ray, f"sidespin-{state.sport}-{step.name}-{key}")
    gpus = _gpus_for_driver(settings, state) if step.devices == "own" and not under_way else 0
    return RunState.model_validate(
        job.see_through(step.name, JobRequest(settings=settings, state=state), gpus)
    )


def check_cluster(settings: Settings) -> str:
    """Say what an existing cluster has to offer, or raise what a run would. Runs a job of a few seconds."""
    capacity = _survey(settings)
    if uses_gpus(settings, settings.compute, capacity.gpus):
        capacity.place(settings, settings.compute, tasks=1, workers=settings.compute.workers, cpus=1)
    offer = f"CPUs now: {sum(capacity.node_cpus):g}, GPUs at most: {capacity.gpus}"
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

    def see_through(self, work: str, request: JobRequest, gpus: int = 0) -> Json:
        """Submit the job unless it exists, relay its log, and return its result.

        A cancellation stops the job. A fault on this side leaves it running, for the retry to reattach to.
        """
        with exit_on(signal.SIGTERM):
            try:
                self._submit(work, request, gpus)
                return self._follow()
            except BaseException as error:
                # Ctrl-C, SIGTERM and Airflow's timeout are the ones that are not an Exception.
                if not isinstance(error, Exception):
                    self._stop()
                raise

    def _submit(self, work: str, request: JobRequest, gpus: int) -> None:
        variables = {REQUEST: request.encoded(), "RAY_COLOR_PREFIX": "0", NEAR: os.environ.get(NEAR, "/")}
        answer = self._call(
            "POST",
            json={
                "submission_id": self.name,
                "entrypoint": shlex.join(["python", "-m", "sidespin.cluster.driver", work, code_version()]),
                "entrypoint_num_gpus": gpus,
                "runtime_env": {"env_vars": variables},
            },
        )
        if not answer.ok and self.details():
            log.info("Reattached to the Ray job %s.", self.name)
        else:
            self._content(answer)
            log.info("Submitted the Ray job %s to %s.", self.name, self.address)

    def _follow(self) -> Json:
        patiently = Retrying(
            retry=retry_if_exception_type(InfrastructureError),
            stop=stop_after_delay(_OUTAGE_SECONDS),
            wait=wait_fixed(_POLL_SECONDS),
            reraise=True,
        )
        relayed, last = 0, LogLine()
        while True:
            details, lines = patiently(self._look)
            for text in lines[relayed:]:
                line = _relay(text)
                last = line or last
            relayed = max(relayed, len(lines))
            if details["status"] not in _UNDER_WAY:
                break
            time.sleep(_POLL_SECONDS)
        if last.result is not None:
            return last.result
        if last.fault:
            raise (InputError if last.users_fault else InfrastructureError)(last.text)
        ending = "was stopped" if details["status"] == "STOPPED" else "failed"
        cause = "\n".join(str(details.get("message") or "").splitlines()[-12:])
        raise InfrastructureError(
            f"The Ray job {self.name} {ending}. Its finished work is kept, so run it again.\n{cause}"
        )

    def _look(self) -> tuple[Json, list[str]]:
        """The job's state, and then the finished lines of its log, so that an ended job's are all there."""
        details = self._content(self._call("GET", self.name))
        if details["status"] == "PENDING":
            return details, []
        return details, self._content(self._call("GET", f"{self.name}/logs"))["logs"].split("\n")[:-1]

    def _stop(self) -> None:
        with suppress(SidespinError):
            self._content(self._call("POST", f"{self.name}/stop"))
            log.warning("Stopped the Ray job %s.", self.name)
            return
        log.warning("The Ray job %s could not be stopped. See %s.", self.name, self.address)

    def _call(self, method: str, path: str = "", **options: Any) -> requests.Response:
        token = os.environ.get(TOKEN, "").strip()
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            url = f"{self.address}/api/jobs/{path}"
            return requests.request(method, url, headers=headers, timeout=(10, 120), **options)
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


def _current_attempt(address: str, name: str) -> tuple[RayJob, bool]:
    """The attempt that is under way, or else the next: Ray never takes a name twice."""
    for attempt in itertools.count(1):
        job = RayJob(address, f"{name}-{attempt}")
        details = job.details()
        if details is None or details["status"] in _UNDER_WAY:
            break
    return job, details is not None


def _gpus_for_driver(settings: Settings, state: RunState) -> int:
    """Ray lets a job that asks for too much wait for 15 minutes, so the cluster is surveyed first."""
    compute = RunContext(settings, state).plan.compute
    if compute.device == "cpu":
        return 0
    return _survey(settings).place(settings, compute, tasks=1, workers=1, cpus=1).gpus


def _survey(settings: Settings) -> Capacity:
    job = RayJob(settings.ray, f"sidespin-{SURVEY}-{uuid.uuid4().hex[:12]}")
    return Capacity(**job.see_through(SURVEY, JobRequest(settings=settings)))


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
