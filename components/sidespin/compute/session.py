"""Starts Ray when a step first needs it, and keeps it for the steps that follow in the same process."""

import logging
import os
import re
import secrets
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import platformdirs

from sidespin.settings import Settings
from sidespin.signals import Interruptions

# Ray reads this as it is imported. It would answer SIGTERM with a stack dump, and at times an abort.
os.environ.setdefault("RAY_DISABLE_FAILURE_SIGNAL_HANDLER", "1")

_lifetime, _lock = ExitStack(), threading.RLock()
_sessions = 0
_interruptions = Interruptions()

_FITS_SOCKETS = re.compile(r"[\w./-]{1,26}", re.ASCII)
"""A folder for Ray. Its sockets' paths are 77 bytes longer, and macOS takes 103 at most."""

_QUICK_AND_QUIET = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_TRAIN_ENABLE_STATE_TRACKING": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_worker_niceness": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}
_LOOPBACK_ONLY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}


@contextmanager
def ray_session() -> Iterator[None]:
    """A Ray that is started inside the block ends with the last such block, in whichever thread."""
    global _sessions
    with _interruptions.watched():
        with _lock:
            _sessions += 1
        try:
            yield
        finally:
            with _interruptions.deferred(), _lock:
                _sessions -= 1
                if not _sessions:
                    _lifetime.close()


def connect(settings: Settings) -> None:
    """Start the local Ray, or, inside a job, join the cluster that runs it. Call within `ray_session`."""
    local = settings.ray == "local"
    if local and "RAY_AUTH_TOKEN" not in os.environ:
        # Workers get the user's own home back, where they would not find a token file.
        os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
    for name, value in (_QUICK_AND_QUIET | (_LOOPBACK_ONLY if local else {})).items():
        os.environ.setdefault(name, value)
    with _interruptions.deferred(), _lock:
        import ray

        if ray.is_initialized():
            return
        # Ray would put a handler of its own in place of the program's, for good.
        with patch("ray._private.utils.set_sigterm_handler"):
            if local:
                _start(_lifetime)
            else:
                ray.init(address="auto", logging_level=logging.ERROR)
        _lifetime.callback(ray.shutdown, wait_for_processes=True)


def _start(lifetime: ExitStack) -> None:
    import psutil
    import ray

    from sidespin.compute.reaper import reaped_if_killed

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
        "TORCHINDUCTOR_CACHE_DIR": os.environ.get(
            "TORCHINDUCTOR_CACHE_DIR", str(platformdirs.user_cache_path("sidespin") / "compiled")
        ),
    }
    others = set(psutil.Process().children(recursive=True))
    # Ray reads RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER as it is imported, which a program may have done long ago.
    lifetime.enter_context(patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
    with private_home(Path(scratch)):
        ray.init(
            address="local",
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
            object_store_memory=100 * 2**20,  # Only names travel through it.
            runtime_env={"env_vars": variables},
            _temp_dir=scratch,
        )
    started = set(psutil.Process().children(recursive=True)) - others
    lifetime.enter_context(reaped_if_killed(started, [scratch, workers_scratch]))


@contextmanager
def private_home(folder: Path) -> Iterator[None]:
    """Ray asks the clouds' metadata addresses where it runs, unless its home has this file."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    home = str(Path.home())
    os.environ["HOME"] = str(folder)
    try:
        yield
    finally:
        os.environ["HOME"] = home
