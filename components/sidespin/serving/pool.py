"""Keeps one version's workers running, and hands them their sport's waiting uploads."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from sidespin.serving.messages import Reply, Upload
from sidespin.serving.processes import WorkerProcess
from sidespin_models.errors import SidespinError

log = logging.getLogger(__name__)

_RESTART_SECONDS = 5
_IDLE_CHECK_SECONDS = 1
_ABANDONED_SECONDS = 2
"""How long a worker may go on with an upload that nobody waits for. Replacing it costs about as much."""


@dataclass(frozen=True)
class QueuedUpload:
    upload: Upload
    reply: asyncio.Future[Reply]
    """Cancelled when the caller no longer waits."""


class WorkerPool:
    def __init__(
        self, queue: asyncio.Queue[QueuedUpload], start_worker: Callable[[], Awaitable[WorkerProcess]]
    ) -> None:
        self._queue, self._start_worker = queue, start_worker
        self._workers: set[WorkerProcess] = set()

    @property
    def ready(self) -> int:
        """How many workers have their model loaded."""
        return sum(worker.alive for worker in self._workers)

    async def run(self, first: WorkerProcess, size: int) -> None:
        """Until cancelled. Each worker then finishes the upload that it has, and the others stay queued."""
        async with asyncio.TaskGroup() as group:
            for worker in [first, *[None] * (size - 1)]:
                group.create_task(self._keep_one_working(worker))

    async def _keep_one_working(self, worker: WorkerProcess | None) -> None:
        while True:
            worker = worker or await self._another()
            self._workers.add(worker)
            try:
                await self._work(worker)
            finally:
                self._workers.remove(worker)
                worker.close()
            worker = None

    async def _another(self) -> WorkerProcess:
        while True:
            try:
                return await self._start_worker()
            except (SidespinError, OSError) as error:
                log.warning("A worker could not be started, which is tried again. %s", error)
                await asyncio.sleep(_RESTART_SECONDS)

    async def _work(self, worker: WorkerProcess) -> None:
        """Until the worker is lost."""
        while worker.alive:
            try:
                async with asyncio.timeout(_IDLE_CHECK_SECONDS):
                    queued = await self._queue.get()
            except TimeoutError:
                continue
            if not worker.alive:  # It died while it was idle, which is not this upload's doing.
                self._queue.put_nowait(queued)
            elif not queued.reply.cancelled():
                scoring = asyncio.create_task(_score(worker, queued))
                try:
                    await asyncio.shield(scoring)
                finally:
                    await scoring


async def _score(worker: WorkerProcess, queued: QueuedUpload) -> None:
    asking = asyncio.create_task(worker.ask(queued.upload))
    await asyncio.wait([asking, queued.reply], return_when=asyncio.FIRST_COMPLETED)
    if not asking.done():
        await asyncio.wait([asking], timeout=_ABANDONED_SECONDS)
    if not asking.done() or asking.result().fault:
        worker.close()
    if queued.reply.cancelled():
        asking.cancel()
    else:
        queued.reply.set_result(asking.result())
