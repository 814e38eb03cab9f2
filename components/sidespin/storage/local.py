"""A store in a folder."""

import errno
import logging
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sidespin.storage.base import ObjectInfo, Store
from sidespin_models.errors import InfrastructureError

log = logging.getLogger(__name__)

UNFINISHED = ".unfinished-"
"""Starts the name of a file that is still being written, or whose writer was killed."""


class LocalStore(Store):
    def __init__(self, root: Path) -> None:
        self.root = root

    def url(self, key: str) -> str:
        return str(self.root / key)

    def reachable(self) -> bool:
        return self.root.is_dir()

    def read(self, key: str) -> bytes | None:
        try:
            return (self.root / key).read_bytes()
        except FileNotFoundError:
            return None

    def write(self, key: str, content: bytes) -> None:
        with self._draft(key) as draft:
            draft.write_bytes(content)
            _flushed(draft).replace(self.root / key)

    def write_checksummed(self, key: str, content: bytes) -> None:
        with self._draft(key) as draft:
            draft.write_bytes(content)
            draft.replace(self.root / key)

    def create(self, key: str, content: bytes) -> bool:
        with self._draft(key) as draft:
            draft.write_bytes(content)
            try:
                (self.root / key).hardlink_to(_flushed(draft))
            except FileExistsError:
                return False
        return True

    def exists(self, key: str) -> bool:
        return (self.root / key).exists()

    def delete(self, key: str) -> None:
        (self.root / key).unlink(missing_ok=True)

    def move(self, key: str, to: str) -> None:
        with suppress(FileNotFoundError):
            (self.root / key).replace(self.root / to)

    def entries(self, prefix: str) -> Iterator[ObjectInfo]:
        for folder, folders, names in os.walk(self.root / prefix, onerror=_raise_unless_absent):
            for link in filter(Path.is_symlink, (Path(folder, name) for name in folders)):
                log.warning("%s is a link to a folder, which is not followed.", printable(link))
            for name in names:
                path = Path(folder, name)
                try:
                    status = path.stat()
                except OSError as error:
                    if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):  # Broken links.
                        raise
                    continue
                if not stat.S_ISREG(status.st_mode):
                    log.warning("%s is not a regular file, so it is ignored.", printable(path))
                    continue
                # Copying tools set the modification time back, but cannot set the change time.
                stamp = f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"
                yield ObjectInfo(
                    path.relative_to(self.root).as_posix(), status.st_size, status.st_ctime, stamp
                )

    def upload(self, key: str, path: Path) -> None:
        with self._draft(key) as draft:
            shutil.copyfile(path, draft)
            _flushed(draft).replace(self.root / key)

    def download(self, key: str, path: Path) -> None:
        shutil.copyfile(self.cached(key), path)

    def cached(self, key: str) -> Path:
        if not self.exists(key):
            raise InfrastructureError(
                f"{self.url(key)} is missing. Restore it from a backup, or add it again."
            )
        return self.root / key

    @contextmanager
    def _draft(self, key: str) -> Iterator[Path]:
        draft = (self.root / key).with_name(UNFINISHED + uuid.uuid4().hex)
        try:
            draft.parent.mkdir(parents=True, exist_ok=True)
            try:
                yield draft
            finally:
                draft.unlink(missing_ok=True)
        except OSError as error:
            raise InfrastructureError(
                f"Could not write {self.url(key)}: {error.strerror}. Nothing half-written was kept. "
                "Free space or fix the folder's permissions, then run the same command again."
            ) from error


def printable(path: str | Path) -> str:
    """A path with the bytes that are not UTF-8 spelt out, as in `r\\xe9sultats.pdf`."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _raise_unless_absent(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


def _flushed(path: Path) -> Path:
    with path.open("rb") as file:
        os.fsync(file.fileno())
    return path
