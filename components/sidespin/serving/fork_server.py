"""A process that imports the libraries once, and forks a worker for each socket that the server sends it.

A worker thus starts in milliseconds and shares the libraries' memory, and an old champion's memory goes with
its workers. The fork server of `multiprocessing` would run the user's main script again in each worker.
"""

import gc
import os
import pkgutil
import shutil
import signal
import socket
import sys
from importlib import import_module

import sidespin_models
from sidespin.serving.worker import work
from sidespin.sports import SPORTS

_IMPORTED_ON_LOADING = ("timm", "transformers.modeling_utils", "transformers.modeling_layers")


def _import_libraries() -> None:
    models = [module.name for module in pkgutil.walk_packages(sidespin_models.__path__, "sidespin_models.")]
    sports = [f"{sport.package}.{part}" for sport in SPORTS.values() for part in ("labels", "report")]
    gc.disable()
    for name in (*models, *sports, *_IMPORTED_ON_LOADING):
        import_module(name)
    gc.freeze()  # A collection in a worker would otherwise write to every shared page.
    gc.enable()


def main(descriptor: str, scratch: str) -> None:
    # A service manager may signal every process, but the workers must finish what the server has accepted.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    _import_libraries()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Leaves no zombies.
    server = socket.socket(fileno=int(descriptor))
    while descriptors := socket.recv_fds(server, 1, 1)[1]:
        with socket.socket(fileno=descriptors[0]) as channel:
            if os.fork() == 0:
                server.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                work(channel)
                os._exit(0)
    shutil.rmtree(scratch, ignore_errors=True)  # The server was killed, and could not.


if __name__ == "__main__":
    main(*sys.argv[1:])
