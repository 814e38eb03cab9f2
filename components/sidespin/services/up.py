"""Runs Airflow, the MLflow UI and `serve` for a workspace, on loopback, until it is told to stop."""

import errno
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil
from filelock import Timeout

from sidespin.compute.session import preloaded_for_many_runs
from sidespin.progress import console
from sidespin.registry.connection import is_server
from sidespin.registry.experiment import ui_page
from sidespin.runs.lineage import PRELOADED, installed_software
from sidespin.services.airflow_home import prepare_home
from sidespin.services.mlflow_ui import mlflow_service
from sidespin.services.process import LOOPBACK, Service, is_serving, local_url
from sidespin.signals import exit_on
from sidespin.workspace import Workspace
from sidespin_models.errors import InfrastructureError, InputError

USER = "admin"
PASSWORD_FILE = "password.json"

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_CHATTY_LOGGERS = (
    "airflow.api_fastapi",
    "airflow.dag_processing",
    "airflow.jobs",
    "airflow.models.dag",
    "airflow.serialization",
    "http.access",
)
"""Left to themselves, they write gigabytes a year while Airflow is idle."""
_say = partial(console.print, markup=False, emoji=False, soft_wrap=True)


def up(
    workspace: Workspace, airflow_port: int = 8080, mlflow_port: int = 5000, serve_port: int = 8000
) -> None:
    """A registry that is a server has its own UI, so then none is started."""
    own_mlflow = not is_server(workspace.settings)
    with suppress(SystemExit), exit_on(*_STOP_SIGNALS), _only_one(workspace), ExitStack() as running:
        ports = {"--airflow-port": airflow_port, "--serve-port": serve_port}
        _check_ports(ports | ({"--mlflow-port": mlflow_port} if own_mlflow else {}))
        _say("Starting. This takes up to a minute.")
        running.enter_context(preloaded_for_many_runs())
        home, environment = prepare_home(workspace, "airflow")
        environment[PRELOADED] = installed_software()
        (home / "services").mkdir(exist_ok=True)
        password = _password(home / PASSWORD_FILE)
        services = [running.enter_context(_serving(home, environment, serve_port))]
        mlflow_url = os.environ.get("SIDESPIN_MLFLOW_UI", workspace.settings.registry).rstrip("/")
        if own_mlflow:
            mlflow_url = environment["SIDESPIN_MLFLOW_UI"] = local_url(mlflow_port)
            mlflow = mlflow_service(
                workspace.settings, home / "services", environment, mlflow_port, USER, password
            )
            services.append(running.enter_context(mlflow))
        environment = environment | _airflow_settings(home, airflow_port)
        _set_up_airflow(home, environment)
        *servers, scheduler = _airflow(home, environment, airflow_port)
        services += [running.enter_context(server) for server in servers]
        for service in services:
            service.wait_until_ready()
        # Last to start and first to stop, as its tasks fail without the API server.
        services.append(running.enter_context(scheduler))
        running.callback(_begin_to_stop)

        # Where this output is being kept, the password stays out of it.
        secret = password if console.is_terminal else f"in {home / PASSWORD_FILE}"
        _say(f"Airflow  {local_url(airflow_port)}  user {USER}, password {secret}")
        _say(f"MLflow   {mlflow_url}/{ui_page('models')}{'  the same login' if own_mlflow else ''}")
        _say(f"Predict  {local_url(serve_port)}")
        _say(f"Inbox    {workspace.settings.inbox}")
        _say("Ctrl-C stops everything.")
        while True:
            for service in services:
                service.check()
            time.sleep(1)


def _serving(home: Path, environment: Mapping[str, str], port: int) -> Service:
    return Service(
        "`sidespin serve`",
        [sys.executable, "-m", "sidespin", "serve", "--port", str(port)],
        environment,
        home / "services" / "serve.log",
        partial(is_serving, f"{local_url(port)}/health"),
    )


def _airflow(home: Path, environment: Mapping[str, str], port: int) -> list[Service]:
    """Not `airflow standalone`, whose log servers listen on every interface."""

    def part(kind: type[Service], module: str, name: str, *options: str) -> Service:
        return kind(
            f"Airflow's {name}",
            [sys.executable, "-m", module, name, *options],
            environment,
            home / "services" / f"{name}.log",
            partial(is_serving, f"{local_url(port)}/api/v2/monitor/health"),
        )

    return [
        part(Service, "airflow", "api-server"),
        part(Service, "airflow", "dag-processor"),
        part(_Scheduler, "sidespin.services.scheduler", "scheduler", "--skip-serve-logs"),
    ]


class _Scheduler(Service):
    def ask_to_stop(self) -> None:
        """It would wait for the running tasks. Told to end, they clean up and are retried later."""
        super().ask_to_stop()
        with suppress(psutil.NoSuchProcess):
            for worker in psutil.Process(self.process.pid).children():
                with suppress(psutil.NoSuchProcess):
                    for task in worker.children():
                        task.terminate()


def _airflow_settings(home: Path, port: int) -> dict[str, str]:
    unproxied = ",".join(filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), LOOPBACK]))
    return {
        "no_proxy": unproxied,
        "AIRFLOW__API__PORT": str(port),
        "AIRFLOW__API__BASE_URL": local_url(port),
        "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{local_url(port)}/execution/",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": f"{USER}:admin",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(home / PASSWORD_FILE),
        "AIRFLOW__CORE__PARALLELISM": "4",
        "AIRFLOW__SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.5",  # Most tasks are shorter than its 1 s.
        "AIRFLOW__DAG_PROCESSOR__PRINT_STATS_INTERVAL": "0",
        "AIRFLOW__LOGGING__NAMESPACE_LEVELS": " ".join(f"{name}=WARNING" for name in _CHATTY_LOGGERS),
    }


def _set_up_airflow(home: Path, environment: Mapping[str, str]) -> None:
    script = [sys.executable, "-m", "sidespin.services.airflow_home"]
    finished = subprocess.run(script, env=environment, cwd=home, capture_output=True, text=True, check=False)
    if finished.returncode:
        fault = InputError if finished.returncode == 2 else InfrastructureError
        cause = finished.stderr.strip().rpartition("\n")[2]
        raise fault(f"Airflow could not be set up in {home}. {cause}")


def _password(path: Path) -> str:
    """Made once. Airflow would make a readable file, and print the password in its log."""
    if not path.exists():
        path.touch(mode=0o600)
    if not path.stat().st_size:
        path.write_text(json.dumps({USER: secrets.token_urlsafe(16)}))
    return json.loads(path.read_text())[USER]


def _check_ports(ports: Mapping[str, int]) -> None:
    with ExitStack() as held:
        for option, port in ports.items():
            try:
                held.enter_context(socket.create_server((LOOPBACK, port)))
            except (OSError, OverflowError) as error:
                problem = (
                    "is in use" if getattr(error, "errno", None) == errno.EADDRINUSE else "cannot be used"
                )
                raise InputError(f"Port {port} {problem}. Choose another with {option}.") from error


@contextmanager
def _only_one(workspace: Workspace) -> Iterator[None]:
    try:
        held = workspace.lock("up").acquire(blocking=False)
    except Timeout as error:
        raise InputError(f"`sidespin up` is already running for {workspace.folder}.") from error
    with held:
        yield


def _begin_to_stop() -> None:
    """An impatient second Ctrl-C must not leave services behind."""
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    _say("Stopping.")
