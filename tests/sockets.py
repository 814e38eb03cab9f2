"""What processes listen on."""

from contextlib import suppress
from ipaddress import ip_address

import psutil


def listeners(root):
    """The program and address of each TCP socket on which the process or a descendant listens."""
    found = []
    for process in (psutil.Process(root), *psutil.Process(root).children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            sockets = [each for each in process.net_connections("tcp") if each.status == psutil.CONN_LISTEN]
            found += [(" ".join(process.cmdline())[:120], each.laddr.ip) for each in sockets]
    return found


def beyond_loopback(root):
    found = listeners(root)
    assert found, "nothing listens at all"
    return [(name, host) for name, host in found if not ip_address(host.removeprefix("::ffff:")).is_loopback]
