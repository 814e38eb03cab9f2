"""The server's ends of the fork server and of each worker."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

from sidespin.serving.messages import PROGRESS, Reply, Upload, WorkerSetup
from sidespin_models.errors import InfrastructureError

_LONGEST_REPLY = 1 << 28
_ENVIRONMENT = {
    # Workers share the cores, so a thread that spins while it waits keeps another worker from running.
    "GOMP_SPINCOUNT": "0",
    # CUDA cannot be used after a fork if it was started before, as it is when a library asks for a GPU.
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
}
_CRASHED = "The worker process crashed, or was killed for lack of memory."


class ForkServer:
    """Started when it is first needed, and again if it has died."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def start(self) -> socket.socket:
        if self._running is None or self._running[0].poll() is not None:
            self.close()
            ours, theirs = socket.socketpair()
            with theirs:
                arguments = ["sidespin.serving.fork_server", str(theirs.fileno()), str(self._scratch)]
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", *arguments],
                    env=os.environ | _ENVIRONMENT,
                    stdin=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,  # Ctrl-C is for the server, which first answers what it has.
                )
            self._running = process, ours
        return self._running[1]

    def fork(self) -> socket.socket:
        """The channel to a new worker."""
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self.start(), [b"."], [theirs.fileno()])
        return ours

    def close(self) -> None:
        if self._running:
            (process, channel), self._running = self._running, None
            process.kill()
            process.wait()
            channel.close()


class WorkerProcess:
    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, on_progress: Callable[[], None]
    ) -> None:
        self._reader, self._writer, self._on_progress = reader, writer, on_progress
        self._pid: int | None = None

    @classmethod
    async def start(
        cls, forks: ForkServer, setup: WorkerSetup, seconds: float, on_progress: Callable[[], None]
    ) -> Self:
        """A worker whose model is loaded and has passed its check. Raises InfrastructureError or OSError."""
        reader, writer = await asyncio.open_unix_connection(sock=forks.fork(), limit=_LONGEST_REPLY)
        worker = cls(reader, writer, on_progress)
        try:
            async with asyncio.timeout(seconds):
                worker._pid = int(await worker._reader.readline() or 0)
                if fault := (await worker.ask(setup)).fault:
                    raise InfrastructureError(fault)
        except BaseException as error:
            worker.close()
            if isinstance(error, TimeoutError):
                raise InfrastructureError("Loading took longer than serve.timeout_seconds.") from None
            raise
        return worker

    @property
    def alive(self) -> bool:
        return not (self._reader.at_eof() or self._writer.is_closing())

    async def ask(self, message: WorkerSetup | Upload) -> Reply:
        line = b""
        if self.alive:
            self._writer.write(message.model_dump_json().encode() + b"\n")
            with suppress(ConnectionError):
                while (line := await self._reader.readline()) == PROGRESS:
                    self._on_progress()
        complete = line.endswith(b"}\n")
        return Reply.model_validate_json(line) if complete else Reply(fault=_CRASHED)

    def close(self) -> None:
        if self._pid and self.alive:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)
        self._writer.close()
