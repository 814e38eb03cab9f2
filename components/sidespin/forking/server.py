"""Imports modules, and then forks for each client: `python -m sidespin.forking.server SOCKET MODULE...`.

It ends, and its forks with it, when its standard input closes.
"""

import gc
import marshal
import os
import runpy
import select
import signal
import socket
import sys
import tempfile
import threading
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from sidespin.forking.client import ACCEPTED, is_same_user

_GPUS = ("/dev/nvidia", "/dev/dxg")  # The latter under Windows' Linux subsystem.


def main(descriptor: str, *modules: str) -> None:
    gc.disable()
    for name in modules:
        import_module(name)
    gc.freeze()  # A collection in a fork would otherwise write to every shared page.
    gc.set_threshold(100_000)
    gc.enable()
    if not _has_opened_gpu():  # No fork could use it then. Clients start new interpreters.
        _run(_serve(socket.socket(fileno=int(descriptor))))


def _has_opened_gpu() -> bool:
    return any(os.path.realpath(link).startswith(_GPUS) for link in Path("/proc/self/fd").iterdir())


def _serve(listener: socket.socket) -> list[str]:
    """Returns only in a fork, with the arguments that it is to run."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Leaves no zombies.
    with listener:
        while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
            with listener.accept()[0] as client:
                if is_same_user(client) and os.fork() == 0:
                    listener.close()
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    return _fork_for(client)
    os._exit(0)


def _fork_for(client: socket.socket) -> list[str]:
    """Returns in a further fork. This process stays to tell the client how that one ended."""
    streams = socket.recv_fds(client, 1, 3)[1]
    with client.makefile("rb") as request:
        arguments, environment, folder = marshal.load(request)
    client.sendall(ACCEPTED)
    if (child := os.fork()) == 0:
        _take_over(streams, environment, folder)
        return arguments

    def kill_if_abandoned() -> None:
        select.select([client, sys.stdin], [], [])
        os.kill(child, signal.SIGKILL)

    for stream in streams:
        os.close(stream)
    threading.Thread(target=kill_if_abandoned, daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    with suppress(OSError):
        client.sendall(str(status if status >= 0 else 128 - status).encode())
    os._exit(0)


def _take_over(streams: list[int], environment: dict[str, str], folder: str) -> None:
    os.setsid()  # Ray ends a worker's whole process group.
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment.items() - os.environ.items())
    os.chdir(folder)
    tempfile.tempdir = None
    sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))


def _run(arguments: list[str]) -> None:
    """As the interpreter does with `-m MODULE ...` or `SCRIPT ...`."""
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main(*sys.argv[1:])
