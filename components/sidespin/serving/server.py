"""Runs the service until it is told to stop, and then answers the requests that it has accepted."""

import fcntl
import ipaddress
import logging
import os
import signal
import socket
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import uvicorn

from sidespin.serving.access import TOKEN
from sidespin.serving.app import create_app
from sidespin.serving.champion import ChampionService
from sidespin.serving.processes import ForkServer
from sidespin.settings import Settings
from sidespin.signals import handled_by
from sidespin.sports import SPORTS
from sidespin_models.errors import InputError

log = logging.getLogger(__name__)

_KEEP_ALIVE_SECONDS = 75
"""Longer than proxies keep an idle connection, so that none sends a request into one that is closing."""


def serve(settings: Settings, host: str, port: int) -> None:
    token = os.environ.get(TOKEN, "").strip() or None
    with _listen(host, port, token) as listener, _scratch() as scratch, closing(ForkServer(scratch)) as forks:
        services = [ChampionService(settings, sport, forks, scratch) for sport in SPORTS.values()]
        config = uvicorn.Config(
            create_app(services, settings.serve, token),
            log_level="warning",
            access_log=False,
            ws="none",
            lifespan="on",
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        )
        server = _Server(config)
        shown = f"[{host}]" if ":" in host else host
        log.info("Listening on http://%s:%d. Ctrl-C stops it.", shown, listener.getsockname()[1])
        # uvicorn raises the signal again when it has drained, but being told to stop is no failure.
        with handled_by(server.handle_exit, signal.SIGINT, signal.SIGTERM):
            server.run([listener])


class _Server(uvicorn.Server):
    """Says what it waits for, since a match can keep it from ending for an hour."""

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if accepted := len(self.server_state.tasks):
            log.info("Stopping once the accepted requests (%d) are answered.", accepted)
        await super().shutdown(sockets)


def _listen(host: str, port: int, token: str | None) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, _, _, _, address = min(found)  # IPv4, where a name has both.
        if not token and not ipaddress.ip_address(address[0]).is_loopback:
            raise InputError(
                f"Other machines can reach {host}, so it needs a token. Set {TOKEN} to a long random text, "
                "such as the output of `openssl rand -hex 32`."
            )
        return socket.create_server(address, family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host} port {port}: {error.strerror}. Choose another with --host or --port."
        ) from error


@contextmanager
def _scratch() -> Iterator[Path]:
    """Holds the uploads and the champions' files. systemd does not clear out a folder that is locked."""
    with tempfile.TemporaryDirectory(prefix="sidespin-serve-", ignore_cleanup_errors=True) as folder:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            yield Path(folder)
        finally:
            os.close(descriptor)
