"""Starts a run's own Ray: on loopback, without the processes that a run does not need, and tidily."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import platformdirs
import psutil
import ray
from ray._private import services
from ray._private.node import Node

from sidespin.compute.reaper import reaped_if_killed
from sidespin.forking import python_command

_FITS_SOCKETS = re.compile(r"[\w./-]{1,26}", re.ASCII)
"""A folder for Ray. Its sockets' paths are 77 bytes longer, and macOS takes 103 at most."""

_SETUP_WORKER = f"{services.RAY_PATH}/_private/workers/setup_worker.py"


def start_ray(lifetime: ExitStack) -> None:
    temporary = tempfile.gettempdir()
    scratch, workers_scratch = (
        lifetime.enter_context(
            tempfile.TemporaryDirectory(prefix="ray-", dir=parent, ignore_cleanup_errors=True)
        )
        for parent in (temporary if _FITS_SOCKETS.fullmatch(temporary) else "/tmp", temporary)
    )
    variables = {
        "HOME": str(Path.home()),
        "TMPDIR": workers_scratch,  # A worker that is stopped cannot remove its own temporary files.
        "TORCHINDUCTOR_CACHE_DIR": _compiler_cache(),
    }
    others = set(psutil.Process().children(recursive=True))
    # Ray reads RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER as it is imported, which a program may have done long ago.
    lifetime.enter_context(patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
    with (
        _private_home(Path(scratch)),
        # The dashboard, the relay of logs and the autoscaler, which Ray starts even when they are off.
        patch.object(Node, "start_api_server"),
        patch.object(Node, "start_log_monitor"),
        patch.object(Node, "start_monitor"),
        # Under `uv run`, Ray would pack up the current folder, videos and all, for workers that can see it.
        patch("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        forked_workers(),
        without_dashboard_agent(),
    ):
        ray.init(
            address="local",
            include_dashboard=False,
            log_to_driver=False,
            logging_level="error",
            object_store_memory=100 * 2**20,  # Only names travel through it.
            runtime_env={"env_vars": variables},
            _temp_dir=scratch,
            # A worker that is started ahead lacks those variables, and so is never used.
            _system_config={"enable_worker_prestart": False, "prestart_worker_first_driver": False},
        )
    started = set(psutil.Process().children(recursive=True)) - others
    lifetime.enter_context(reaped_if_killed(started, [scratch, workers_scratch]))


def _compiler_cache() -> str:
    """The user's choice, or else a lasting folder. Importing PyTorch's compiler names a temporary one."""
    named = os.environ.get("TORCHINDUCTOR_CACHE_DIR")
    if named and not named.startswith(str(Path(tempfile.gettempdir(), "torchinductor_"))):
        return named
    return str(platformdirs.user_cache_path("sidespin") / "compiled")


@contextmanager
def forked_workers() -> Iterator[None]:
    """A node that is started inside the block has its workers forked from the fork server."""
    usual = subprocess.list2cmdline([sys.executable, _SETUP_WORKER])
    forked = subprocess.list2cmdline([*python_command(), "-m", "sidespin.compute.worker"])
    with _raylet_flags(python_worker_command=lambda command: command.replace(usual, forked)):
        yield


@contextmanager
def without_dashboard_agent() -> Iterator[None]:
    """The raylet insists on one, and ends it by closing its input. A port of -1 says that there is none."""
    ports = ("metrics-agent-port", "metrics_export_port", "dashboard_agent_listen_port")
    with (
        _raylet_flags(dashboard_agent_command=lambda _: "cat", **dict.fromkeys(ports, lambda _: "-1")),
        patch("ray._private.utils.get_dashboard_dependency_error"),  # It imports the dashboard's libraries.
    ):
        yield


@contextmanager
def _raylet_flags(**changes: Callable[[str], str]) -> Iterator[None]:
    """`changes` make each flag's new value from the one that Ray gives it."""
    start = services.start_ray_process

    def start_changed(command: list[str], *arguments: Any, **options: Any) -> Any:
        if command[0] == services.RAYLET_EXECUTABLE:
            flags = dict(flag.removeprefix("--").partition("=")[::2] for flag in command[1:])
            changed = [f"--{name}={change(flags.get(name, ''))}" for name, change in changes.items()]
            command = command + changed  # Of two values for a flag, the later counts.
        return start(command, *arguments, **options)

    with patch.object(services, "start_ray_process", start_changed):
        yield


@contextmanager
def _private_home(folder: Path) -> Iterator[None]:
    """Ray asks the clouds' metadata addresses where it runs, unless its home has this file."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    home = str(Path.home())
    os.environ["HOME"] = str(folder)
    try:
        yield
    finally:
        os.environ["HOME"] = home
