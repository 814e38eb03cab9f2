"""This machine's copies of files in S3, within a size limit.

A process reads a copy through a hard link in a folder of its own. So any process may drop any copy at any
time: one that is in use lives on under its other name.
"""

import atexit
import math
import os
import shutil
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from sidespin_models.errors import InfrastructureError, InputError

LIMIT = "SIDESPIN_CACHE_GB"
"""In the environment, since machines that share their settings differ in their disks."""

_DEFAULT_GB = 20
_STORES = "[0-9a-f]" * 32
"""A store's folder is named by a digest. Those beside it hold other things, such as compiled code."""
_TRIM_EVERY = 0.05
"""Trimming lists every file, so a process does it only after fetching this share of the limit."""


class DiskCache:
    """One process's use of the folder."""

    def __init__(self, root: Path, limit: float) -> None:
        self.root, self.limit = root, limit
        self._own = root / "in-use" / uuid.uuid4().hex
        self._held = self._own / "held"
        # Tells other processes that the folder is in use. The system releases it however the process ends.
        self._alive = _lock_of(self._own)
        self._guard = threading.Lock()
        self._holders = 0
        self._fetched = math.inf

    def get(self, name: str, download: Callable[[Path], None]) -> Path:
        """A file that stays until the last `holding` block ends, or else the process."""
        shared, held = self.root / name, self._held / name
        with self._explained():
            if not held.exists():
                self._open()
                for path in (shared, held):
                    path.parent.mkdir(parents=True, exist_ok=True)
                try:
                    held.hardlink_to(shared)
                except FileExistsError:  # Another thread was quicker.
                    pass
                except FileNotFoundError:
                    download(held)
                    with suppress(FileExistsError):
                        shared.hardlink_to(held)
                    self._fetched += held.stat().st_size
            os.utime(held, ns=(time.time_ns(),) * 2)  # The time of last use. Many disks keep no access time.
            self._trim_if_due()
        return held

    @contextmanager
    def temporary(self, download: Callable[[Path], None]) -> Iterator[Path]:
        """A file that goes when the block ends. Unlike in TMPDIR, a killed process's goes too."""
        with self._explained():
            self._open()
            scratch = tempfile.TemporaryDirectory(dir=self._own)
        with scratch as folder:
            path = Path(folder, "file")
            with self._explained():
                download(path)
                self._fetched += path.stat().st_size
                self._trim_if_due()
            yield path

    def drop(self, name: str) -> None:
        for folder in (self.root, self._held):
            with suppress(FileNotFoundError, NotADirectoryError):
                (folder / name).unlink()

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Around a step. Afterwards its files may go, though its process stays."""
        with self._guard:
            self._holders += 1
        try:
            yield
        finally:
            with self._guard, suppress(OSError):  # A step's result does not depend on the clearing up.
                self._holders -= 1
                if not self._holders:
                    shutil.rmtree(self._held, ignore_errors=True)
                    self.trim()

    def trim(self) -> None:
        """Drop the least recently used copies until the limit is kept, or all that are left are in use."""
        self._fetched = 0
        for folder in self.root.glob("in-use/*/"):
            if folder != self._own:
                _remove_if_abandoned(folder)
        copies = [each for folder in self.root.glob(_STORES) for each in _files(folder)]
        sizes = {status.st_ino: status.st_size for _, status in (*copies, *_files(self._own.parent))}
        excess = sum(sizes.values()) - self.limit
        for path, status in sorted(copies, key=lambda copy: copy[1].st_mtime_ns):
            if excess > 0 and status.st_nlink == 1:
                path.unlink(missing_ok=True)
                excess -= status.st_size

    def close(self) -> None:
        with suppress(OSError):  # Then the next process that uses the cache clears up.
            self._alive.release()
            _remove_if_abandoned(self._own)
            self.trim()

    def _trim_if_due(self) -> None:
        if self._fetched > _TRIM_EVERY * self.limit:
            self.trim()

    def _open(self) -> None:
        with self._guard:
            if self._own.exists():
                return
            self._alive.release()  # If someone has deleted the cache, its file is gone too.
            self._own.parent.mkdir(parents=True, exist_ok=True)
            self._alive.acquire()  # First, or another process could take the folder for abandoned.
            atexit.register(self.close)
            self._own.mkdir()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InfrastructureError(
                f"Could not keep a file from S3 in {self.root}: {error.strerror or error}. Free space, lower "
                f"{LIMIT}, or set XDG_CACHE_HOME to a folder on a local disk. Then try again."
            ) from error


def disk_cache() -> DiskCache:
    text = os.environ.get(LIMIT) or str(_DEFAULT_GB)
    with suppress(ValueError):
        if float(text) >= 0:
            return _cache_at(platformdirs.user_cache_path("sidespin"), float(text) * 1e9)
    raise InputError(f"{LIMIT} is {text!r}. Set it to a number of gigabytes, such as {_DEFAULT_GB}.")


_cache_at = cache(DiskCache)


def _lock_of(folder: Path) -> FileLock:
    return FileLock(folder.with_suffix(".lock"), timeout=0, thread_local=False)


def _remove_if_abandoned(folder: Path) -> None:
    with suppress(Timeout), _lock_of(folder):
        shutil.rmtree(folder, ignore_errors=True)
        folder.with_suffix(".lock").unlink(missing_ok=True)


def _files(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):  # Another process has just dropped it.
                yield Path(parent, name), Path(parent, name).stat()
