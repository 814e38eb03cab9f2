"""Starts Ray when a step first needs it, and keeps it for the steps that follow in the same process."""

import logging
import os
import secrets
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from unittest.mock import patch

from sidespin.forking import fork_server
from sidespin.settings import Settings
from sidespin.signals import Interruptions
from sidespin.sports import SPORTS

# Ray reads this as it is imported. It would answer SIGTERM with a stack dump, and at times an abort.
os.environ.setdefault("RAY_DISABLE_FAILURE_SIGNAL_HANDLER", "1")

_lifetime, _lock = ExitStack(), threading.RLock()
_sessions = 0
_interruptions = Interruptions()

WORKERS_IMPORT = (
    "sidespin.compute.extraction",
    "sidespin.compute.training",
    "torch._dynamo",  # PyTorch's optimizers import it.
    *(f"sidespin_models.{sport}.family" for sport in SPORTS),
)
"""A worker imports for itself whatever else it needs."""
ENCODERS_IMPORT = ("timm", "transformers.modeling_layers", "transformers.models.auto.modeling_auto")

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


def preloaded_for_many_runs() -> AbstractContextManager[None]:
    """For a program whose runs, and whose descendants' runs, start enough workers to repay more imports."""
    return fork_server([*WORKERS_IMPORT, *ENCODERS_IMPORT, "mlflow.pyfunc"])


def connect(settings: Settings) -> None:
    """Start the local Ray, or, inside a job, join the cluster that runs it. Call within `ray_session`."""
    local = settings.ray == "local"
    if local and "RAY_AUTH_TOKEN" not in os.environ:
        # Workers get the user's own home back, where they would not find a token file.
        os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
    for name, value in (_QUICK_AND_QUIET | (_LOOPBACK_ONLY if local else {})).items():
        os.environ.setdefault(name, value)
    with _interruptions.deferred(), _lock:
        if local:  # First, so that it imports while Ray starts.
            _lifetime.enter_context(fork_server(WORKERS_IMPORT))
        import ray

        if ray.is_initialized():
            return
        # Ray would put a handler of its own in place of the program's, for good.
        with patch("ray._private.utils.set_sigterm_handler"):
            if local:
                from sidespin.compute.local_ray import start_ray

                start_ray(_lifetime)
            else:
                ray.init(address="auto", logging_level=logging.ERROR)
        _lifetime.callback(ray.shutdown, wait_for_processes=True)
