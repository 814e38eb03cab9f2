"""Real servers for tests, on loopback and free ports.

Each is a context manager that yields a `Server`. Give its `variables` to whatever should reach it:

    with s3_server(tmp_path) as s3:
        s3.apply(monkeypatch)
        s3.stop()  # and s3.start(), on the same port and data
"""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import boto3
import pytest
import requests
import yaml

from sidespin.services.process import LOOPBACK, Service, is_serving
from tests.forked import without_fork_server

ROOT = Path(__file__).parent.parent
TOOLS = ROOT / ".tools" / "servers" / "bin"
BUCKET = "sidespin"


@dataclass
class Server:
    service: Service
    url: str
    variables: dict[str, str] = field(default_factory=dict)
    """The environment of a client."""

    def start(self):
        self.service.launch()
        self.service.wait_until_ready()

    def stop(self):
        self.service.stop()

    def apply(self, monkeypatch):
        for name, value in self.variables.items():
            monkeypatch.setenv(name, value)


@contextmanager
def s3_server(folder):
    """The Compose stack's S3 server, with its flags, and the empty bucket `BUCKET`."""
    stack = yaml.safe_load((ROOT / "infra" / "compose" / "compose.yaml").read_text())["services"]["s3"]
    parts = ("s3", "master", "volume", "filer")
    flags = [f"-{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(flags, free_ports(len(flags)), strict=True))
    # Of two values for a flag, the later counts.
    command = [program("weed"), "-logtostderr", *stack["command"], "-dir=.", f"-s3.ip.bind={LOOPBACK}"]
    command += ["-volume.minFreeSpace=100MiB", *(f"{flag}={port}" for flag, port in ports.items())]
    url = f"http://{LOOPBACK}:{ports['-s3.port']}"
    keys = {"AWS_ACCESS_KEY_ID": secrets.token_hex(8), "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16)}
    service = Service(
        "SeaweedFS",
        command,
        stack["environment"] | keys,
        _log(folder, "seaweedfs"),
        lambda: is_serving(f"{url}/healthz"),
        stop_signal=signal.SIGKILL,  # After SIGTERM it waits 30 seconds for its own inner clients.
    )
    variables = keys | {
        "AWS_ENDPOINT_URL": url,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    try:
        with _running(Server(service, url, variables)) as server:
            s3_client(server).create_bucket(Bucket=BUCKET)
            yield server
    finally:
        for port in ports.values():
            for leftover in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                leftover.unlink()


def wait_until_settled(s3):
    """For 15 seconds after a start, SeaweedFS delays a write, and may fail one that is not tried again."""
    for _ in range(2):  # The very first is let through.
        s3_client(s3).put_object(Bucket=BUCKET, Key="settled", Body=b"yes")


def s3_client(server):
    return boto3.client(
        "s3",
        endpoint_url=server.url,
        region_name=server.variables["AWS_DEFAULT_REGION"],
        aws_access_key_id=server.variables["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=server.variables["AWS_SECRET_ACCESS_KEY"],
    )


@contextmanager
def postgres():
    """Its `url` is SQLAlchemy's, for the database `postgres`."""
    programs, port, password = Path(program("postgres")).parent, free_port(), secrets.token_hex(16)
    # PostgreSQL refuses to run as root, and pytest's folders are closed to other users.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="postgres-") as scratch:
        if user:
            shutil.chown(scratch, user)
            if not all(parent.stat().st_mode & 0o001 for parent in programs.parents):
                programs = shutil.copytree(programs.parent, Path(scratch, "programs"), symlinks=True) / "bin"
        Path(scratch, "password").write_text(password)
        environment = {"PATH": os.defpath, "LC_ALL": "C", "TZ": "UTC"}
        create = [
            "--no-sync",
            "--encoding=UTF8",
            "--username=sidespin",
            "--pwfile=password",
            "--auth=scram-sha-256",
        ]
        subprocess.run(
            [programs / "initdb", *create, "data"],
            cwd=scratch,
            env=environment,
            user=user,
            stdout=subprocess.DEVNULL,
            check=True,
        )
        address = ["-h", LOOPBACK, "-p", str(port)]
        service = Service(
            "PostgreSQL",
            [str(programs / "postgres"), "-D", "data", "-F", "-k", "", *address],
            environment,
            Path(scratch, "postgres.log"),
            lambda: subprocess.run([programs / "pg_isready", "-q", *address], check=False).returncode == 0,
            user=user,
            stop_signal=signal.SIGINT,  # SIGTERM would wait for every client to leave.
        )
        url = f"postgresql+psycopg://sidespin:{password}@{LOOPBACK}:{port}/postgres"
        with _running(Server(service, url)) as server:
            yield server


@contextmanager
def mlflow_server(folder, database=None):
    """Keeps its tables in `database`, by default SQLite, and serves its artifacts itself."""
    port, log = free_port(), _log(folder, "mlflow")
    url = f"http://{LOOPBACK}:{port}"
    settings = {
        "MLFLOW_BACKEND_STORE_URI": database or f"sqlite:///{log.parent}/mlflow.db",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    options = ["--host", LOOPBACK, "--port", str(port), "--workers", "1"]
    command = [sys.executable, "-m", "mlflow", "server", *options]
    service = Service("MLflow", command, os.environ | settings, log, lambda: is_serving(f"{url}/health"))
    with _running(Server(service, url)) as server:
        yield server


@contextmanager
def ray_cluster(node_cpus=(2,), variables=None, script="ray_nodes.py"):
    """A head, and a further node for each further count of CPUs. Jobs find `variables` set."""
    dashboard, token = free_port(), secrets.token_hex(32)
    url = f"http://{LOOPBACK}:{dashboard}"
    # Ray's sockets need a shorter path than pytest's folders have.
    with tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True) as home:
        # Without this file in its home, Ray asks the clouds' metadata addresses where it runs.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = without_fork_server() | (variables or {})
        environment |= {
            "HOME": home,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "RAY_TMPDIR": home,
            "PYTHONPATH": os.pathsep.join([os.environ["PYTHONPATH"], str(ROOT)]),
            "RAY_enable_worker_prestart": "0",
            "RAY_prestart_worker_first_driver": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_worker_niceness": "0",
            "RAY_AUTH_TOKEN": token,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        path = Path(__file__).parent / "integration" / script
        command = [sys.executable, str(path), *map(str, (dashboard, *node_cpus))]
        service = Service("Ray", command, environment, Path(home, "ray.log"), Path(home, "ready").exists)
        with _running(Server(service, url, {"RAY_AUTH_TOKEN": token})) as server:
            yield server


def ray_state(cluster, kind):
    """The cluster's `actors`, `nodes` or `tasks`."""
    headers = {"Authorization": f"Bearer {cluster.variables['RAY_AUTH_TOKEN']}"}
    answer = requests.get(f"{cluster.url}/api/v0/{kind}?detail=1", headers=headers, timeout=60)
    return answer.json()["data"]["result"]["result"]


def program(name, tools=TOOLS):
    found = shutil.which(name, path=f"{tools}{os.pathsep}{os.environ['PATH']}")
    if found is None:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"{name} is neither in {tools} nor on PATH")
    return found


def free_port():
    return free_ports(1)[0]


def free_ports(count):
    with ExitStack() as held:
        listeners = [held.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def eventually(condition, seconds=300, pause=0.2):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} seconds"
        time.sleep(pause)
    return value


@contextmanager
def _running(server):
    with server.service:
        server.service.wait_until_ready()
        yield server


def _log(folder, name):
    (folder / name).mkdir(parents=True, exist_ok=True)
    return folder / name / "server.log"
