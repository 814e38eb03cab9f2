"""Follows a sport's ledger, and keeps its champion's workers running. It only reads the store."""

import asyncio
import logging
import shutil
import time
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from anyio import to_thread

from sidespin.interface.sport import Sport
from sidespin.registry.ledger import Ledger, LedgerEntry, read_ledger
from sidespin.runs.records import TrainedModel
from sidespin.serving.messages import Reply, Upload, WorkerSetup
from sidespin.serving.pool import QueuedUpload, WorkerPool
from sidespin.serving.processes import ForkServer, WorkerProcess
from sidespin.settings import Settings
from sidespin.storage import open_store
from sidespin.storage.base import Store
from sidespin.storage.blobs import fetch_files
from sidespin_models.errors import InfrastructureError

log = logging.getLogger(__name__)

T = TypeVar("T")
_SILENT_STORE_SECONDS = 15
_LONGEST_RETRY_SECONDS = 60


@dataclass(frozen=True)
class Champion:
    version: int
    training: str
    namer: "Champion | None" = None
    """The champion of the sport that this one is `named_by`. When that changes, so do the workers."""

    @classmethod
    def of(cls, ledger: Ledger | None, namer: "Champion | None" = None) -> "Champion | None":
        if ledger is None or ledger.champion is None:
            return None
        return cls(ledger.champion, ledger.candidate(ledger.champion).training, namer)


@dataclass(frozen=True)
class LiveChampion:
    champion: Champion
    pool: WorkerPool
    task: asyncio.Task[None]


class ChampionService:
    """All of one sport. Uploads wait in one queue, whichever version will answer them."""

    def __init__(self, settings: Settings, sport: Sport, forks: ForkServer, scratch: Path) -> None:
        self.sport, self.scratch = sport, scratch
        self.requests = 0
        """How many are being uploaded, waiting, or being scored."""
        self.progressed_at = 0.0
        """When a worker last got further in a long video, by the monotonic clock."""
        self._settings, self._forks = settings, forks
        self._queue: asyncio.Queue[QueuedUpload] = asyncio.Queue()
        self._ledger: Ledger | None = None
        self._namer_ledger: Ledger | None = None
        self._store_problem: str | None = None
        self._asked_store_at: float | None = None
        self._wanted: Champion | None = None
        self._failed: Champion | None = None
        self._loading: asyncio.Task[None] | None = None
        self._live: LiveChampion | None = None

    @property
    def version(self) -> int | None:
        return self._live.champion.version if self._live else None

    @property
    def workers(self) -> int:
        return self._live.pool.ready if self._live else 0

    @property
    def starting(self) -> bool:
        """Until the ledger has been read, and its champion, if it has one, has been tried."""
        return self._ledger is None or bool(self._wanted and not self._live and not self._failed)

    @property
    def problems(self) -> list[str]:
        """In words that anyone may read. The log has the causes."""
        name, problems = self.sport.name, []
        silent = self._asked_store_at and time.monotonic() - self._asked_store_at > _SILENT_STORE_SECONDS
        if self._store_problem or silent:
            effect = "a change of champion would be missed" if self._ledger else "its champion is unknown"
            problems.append(f"The {name} ledger cannot be read, so {effect}.")
        if self._failed:
            problems.append(
                f"The {name} champion, version {self._failed.version}, could not be loaded or failed its "
                "check, so it is not served."
            )
        if self._live and not self.workers:
            problems.append(f"No {name} worker is running. Requests wait for one to start.")
        return problems

    def submit(self, upload: Upload) -> asyncio.Future[Reply]:
        """Cancel the future to withdraw the upload."""
        queued = QueuedUpload(upload, asyncio.get_running_loop().create_future())
        self._queue.put_nowait(queued)
        return queued.reply

    async def follow(self) -> None:
        """Until cancelled."""
        async with asyncio.TaskGroup() as group:
            while True:
                if (champion := await self._look()) != self._wanted:
                    if self._loading:
                        self._loading.cancel()
                    self._wanted, self._failed, self._loading = champion, None, None
                    if champion and not (self._live and self._live.champion == champion):
                        self._loading = group.create_task(self._serve(champion))
                await asyncio.sleep(self._settings.serve.poll_seconds)

    async def _look(self) -> Champion | None:
        """The ledger's champion. While the store is away, the last one that it named."""
        self._asked_store_at, problem = time.monotonic(), None
        try:
            if not await _in_thread(lambda: open_store(self._settings.store).reachable()):
                problem = f"The store {self._settings.store} does not exist. Mount it, or correct `store`."
            self._ledger, self._namer_ledger = await _in_thread(self._read_ledgers)
            if self._ledger.candidates:
                self._forks.start()  # So that it is ready by the first promotion.
        except Exception as error:  # Whatever a store's library raises, the champion must go on answering.
            problem = str(error)
        if problem and not self._store_problem:
            log.warning("The %s ledger cannot be read. %s", self.sport.name, problem)
        elif self._store_problem and not problem:
            log.info("The %s ledger can be read again.", self.sport.name)
        self._asked_store_at, self._store_problem = None, problem
        return Champion.of(self._ledger, namer=Champion.of(self._namer_ledger))

    def _read_ledgers(self) -> tuple[Ledger, Ledger | None]:
        store = open_store(self._settings.store)
        ledger = _current_ledger(store, self.sport.name, self._ledger)
        # A disk that is not mounted looks like an empty store, and no decision leaves a sport without one.
        if ledger.champion is None and self._wanted:
            raise InfrastructureError(f"The store {self._settings.store} is missing or empty. Mount it.")
        if not (ledger.champion and self.sport.named_by):
            return ledger, None
        return ledger, _current_ledger(store, self.sport.named_by, self._namer_ledger)

    def _note_progress(self) -> None:
        self.progressed_at = time.monotonic()

    async def _serve(self, champion: Champion) -> None:
        """Load the champion, take over from the one before, and answer until the next takes over."""
        folder = self.scratch / uuid.uuid4().hex  # It is made by the fetching, which outlasts a full disk.
        try:
            compute, limits = self._settings.compute, self._settings.serve
            setup = WorkerSetup(
                bundle=folder / "bundle",
                smoke_test=folder / "smoke-test",
                version=champion.version,
                device=compute.device,
                fast=compute.fast,
                decoder_seconds=limits.decoder_seconds,
                namer=(folder / "namer", champion.namer.version) if champion.namer else None,
            )
            start_worker = partial(
                WorkerProcess.start, self._forks, setup, limits.timeout_seconds, self._note_progress
            )
            first = await self._first_worker(champion, setup, start_worker)
            if self._live:
                self._live.task.cancel()
            assert self._loading, "that is this task"
            self._live = LiveChampion(champion, WorkerPool(self._queue, start_worker), self._loading)
            self._loading = self._failed = None
            log.info("Serving %s version %d.", self.sport.name, champion.version)
            await self._live.pool.run(first, limits.workers)
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    async def _first_worker(
        self, champion: Champion, setup: WorkerSetup, start_worker: Callable[[], Awaitable[WorkerProcess]]
    ) -> WorkerProcess:
        """Tries again and again, as a store, a download or a full GPU may recover."""
        pause = self._settings.serve.poll_seconds
        while True:
            try:
                await _in_thread(partial(self._fetch, champion, setup))
                return await start_worker()
            except Exception as error:
                self._failed = champion
                kept = f"Version {self.version} still answers. " if self._live else ""
                log.error(
                    "The %s champion, version %d, could not be loaded or failed its check. %s%s",
                    *(self.sport.name, champion.version, kept, error),
                )
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_RETRY_SECONDS)

    def _fetch(self, champion: Champion, setup: WorkerSetup) -> None:
        store = open_store(self._settings.store)
        training = TrainedModel.load(store, champion.training)
        fetch_files(store, training.bundle, setup.bundle)
        fetch_files(store, training.smoke_test, setup.smoke_test)
        if champion.namer and setup.namer:
            fetch_files(store, TrainedModel.load(store, champion.namer.training).bundle, setup.namer[0])


def _current_ledger(store: Store, sport: str, known: Ledger | None) -> Ledger:
    unchanged = known and LedgerEntry.last_number(store, f"{sport}/") == len(known.entries)
    return known if known and unchanged else read_ledger(store, sport)


async def _in_thread(function: Callable[[], T]) -> T:
    """Unlike those of asyncio, these threads do not keep the process from ending while a store hangs."""
    return await to_thread.run_sync(function, abandon_on_cancel=True)
