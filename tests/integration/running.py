"""`sidespin up` in a process of its own, and Airflow's REST API as its user."""

import json
import signal
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import requests

from tests.servers import eventually, free_port
from tests.workspaces import command


@dataclass
class Up:
    process: subprocess.Popen
    home: Path
    airflow_url: str
    mlflow_url: str
    serve_url: str

    @property
    def password(self):
        return json.loads((self.home / "password.json").read_text())["admin"]

    def ask(self, path, body=None, method="POST"):
        login = {"username": "admin", "password": self.password}
        token = requests.post(f"{self.airflow_url}/auth/token", json=login, timeout=60).json()["access_token"]
        answer = requests.request(
            "GET" if body is None else method,
            f"{self.airflow_url}/api/v2/{path}",
            json=body,
            headers={"Authorization": f"Bearer {token}"},
            timeout=60,
        )
        assert answer.ok, answer.text
        return answer.json()

    def dags(self):
        return self.ask("dags")["dags"]

    def pause(self, dag):
        self.ask(f"dags/{dag}?update_mask=is_paused", {"is_paused": True}, "PATCH")

    def trigger(self, dag, **form):
        return self.ask(f"dags/{dag}/dagRuns", {"logical_date": None, "conf": form})["dag_run_id"]

    def runs(self, dag):
        return self.ask(f"dags/{dag}/dagRuns?order_by=id")["dag_runs"]

    def tasks(self, dag, run):
        return self.ask(f"dags/{dag}/dagRuns/{run}/taskInstances")["task_instances"]

    def outcome(self, dag, run):
        """The run's last state. A task that has to be tried again fails the test."""

        def ended():
            assert "up_for_retry" not in [task["state"] for task in self.tasks(dag, run)]
            state = self.ask(f"dags/{dag}/dagRuns/{run}")["state"]
            return state in ("success", "failed") and state

        return eventually(ended, seconds=900, pause=2)

    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def stop(self, number=signal.SIGTERM):
        """Returns the processes that it left behind."""
        family = self.family()
        self.process.send_signal(number)
        self.process.wait(120)
        return [process for process in psutil.wait_procs(family, timeout=5)[1] if _is_alive(process)]


@contextmanager
def up(workspace):
    """What it prints goes to `up.log` in the workspace."""
    ports, output = (free_port(), free_port(), free_port()), workspace.folder / "up.log"
    with output.open("w") as file:
        process = subprocess.Popen(
            command(
                workspace,
                "up",
                "--airflow-port",
                ports[0],
                "--mlflow-port",
                ports[1],
                "--serve-port",
                ports[2],
            ),
            stdout=file,
            stderr=file,
            # A test run in the background of a shell ignores Ctrl-C, and would hand that on.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    try:
        eventually(lambda: process.poll() is not None or "Ctrl-C" in output.read_text(), seconds=600)
        assert process.poll() is None, output.read_text()
        running = Up(
            process, workspace.folder / ".sidespin" / "airflow", *(f"http://127.0.0.1:{n}" for n in ports)
        )
        eventually(running.dags, pause=1)
        yield running
    finally:
        process.terminate()
        process.wait()


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
