"""Starts Python processes by forking one that has already imported the libraries.

PyTorch takes seconds to import, and a run starts many processes that need it. `client.py` stands in for the
interpreter, and has `server.py` fork a process that takes over its arguments, environment and streams. The
server only imports, so each fork starts as clean as a new interpreter, and crashes alone.
"""

import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from sidespin.forking import client


def python_command() -> list[str]:
    """To use in place of `python -P`. Without a fork server it starts a new interpreter."""
    return [sys.executable, "-I", "-S", client.__file__]


@contextmanager
def fork_server(modules: Sequence[str]) -> Iterator[None]:
    """Serves this process and its descendants, unless they have a server. It imports in the background."""
    if sys.platform != "linux" or client.ADDRESS in os.environ:  # Forking is not safe on macOS.
        yield
        return
    address = f"sidespin-{secrets.token_hex(16)}"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"\0{address}")  # It has no file that a kill would leave behind.
        listener.listen()
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__name__}.server", str(listener.fileno()), *modules],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    with server:
        os.environ[client.ADDRESS] = address
        try:
            yield
        finally:
            os.environ.pop(client.ADDRESS, None)
            server.kill()
