"""A server as a child process, which takes all that it started with it when it stops."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import psutil
import requests

from sidespin_models.errors import InfrastructureError

LOOPBACK = "127.0.0.1"

_START_SECONDS = 300
_STOP_SECONDS = 30


@dataclass
class Service:
    name: str
    command: Sequence[str]
    environment: Mapping[str, str]
    log: Path
    """It runs in this file's folder."""
    is_ready: Callable[[], bool] = lambda: True
    user: str | None = None
    stop_signal: signal.Signals = signal.SIGTERM
    process: subprocess.Popen[bytes] = field(init=False, repr=False)

    def __enter__(self) -> Self:
        self.launch()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def launch(self) -> None:
        with self.log.open("wb") as log:
            # In its own session, so that Ctrl-C reaches only us, and services stop in order.
            self.process = subprocess.Popen(
                self.command,
                env=self.environment,
                cwd=self.log.parent,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                user=self.user,
                start_new_session=True,
            )

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not self.is_ready():
            self.check()
            if time.monotonic() > deadline:
                raise self._fault(f"did not start within {_START_SECONDS} seconds")
            time.sleep(0.25)

    def check(self) -> None:
        """Raise unless it still runs."""
        if self.process.poll() is not None:
            raise self._fault(f"ended with status {self.process.returncode}")

    def stop(self) -> None:
        family = self._family()
        self.ask_to_stop()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_STOP_SECONDS)
        for process in family | self._family():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()

    def ask_to_stop(self) -> None:
        self.process.send_signal(self.stop_signal)

    def _family(self) -> set[psutil.Process]:
        """Its descendants, and the orphans that remain in its session if it has crashed."""
        family = set()
        for process in psutil.process_iter():
            with suppress(psutil.NoSuchProcess, OSError):
                if os.getsid(process.pid) == self.process.pid:
                    family |= {process, *process.children(recursive=True)}
        return family

    def _fault(self, problem: str) -> InfrastructureError:
        last_lines = "\n".join(self.log.read_text(errors="replace").splitlines()[-8:])
        return InfrastructureError(f"{self.name} {problem}. Its log, {self.log}, ends:\n{last_lines}")


def is_serving(url: str) -> bool:
    """Whether a page on this machine is being served."""
    with requests.Session() as session, suppress(requests.RequestException):
        session.trust_env = False  # A proxy cannot reach our loopback.
        return session.get(url, timeout=10).ok
    return False


def local_url(port: int) -> str:
    return f"http://{LOOPBACK}:{port}"
