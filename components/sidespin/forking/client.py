"""Stands in for `python -P`: has the fork server run its arguments, and ends as that process does.

It runs as a script without site-packages, and so starts in milliseconds. If it is killed, so is the fork.
"""

import marshal
import os
import socket
import struct
import sys

ADDRESS = "SIDESPIN_FORK_SERVER"
ACCEPTED = b"+"


def is_same_user(connection: socket.socket) -> bool:
    """A socket without a file has no permissions, so each end checks the other."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    return struct.unpack("iII", credentials)[1] == os.geteuid()


def run_forked(arguments: list[str]) -> int | None:
    """The exit status, as a shell gives it. None if no server took the request."""
    if ADDRESS not in os.environ:
        return None
    with socket.socket(socket.AF_UNIX) as server:
        try:
            server.connect(f"\0{os.environ[ADDRESS]}")
            if not is_same_user(server):
                return None
            socket.send_fds(server, [b"."], [0, 1, 2])
            server.sendall(marshal.dumps((arguments, dict(os.environ), os.getcwd())))  # noqa: PTH109
            if server.recv(1) != ACCEPTED:
                return None
        except OSError:
            return None
        return int(server.recv(8) or 1)


if __name__ == "__main__":
    if (status := run_forked(sys.argv[1:])) is None:
        os.execv(sys.executable, [sys.executable, "-P", *sys.argv[1:]])
    sys.exit(status)
