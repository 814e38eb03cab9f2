"""What a store can do. Every write is atomic: a reader sees all of it or none."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from sidespin_models.errors import InfrastructureError


class AccessDenied(InfrastructureError):
    """The store answers, but does not allow the request."""


@dataclass(frozen=True)
class ObjectInfo:
    key: str
    size: int
    changed: float
    """Seconds since the epoch."""
    stamp: str
    """Differs whenever the content may."""
    in_parts: bool = False
    """Whether it was uploaded in parts. Amazon S3 then gives the upload's start as `changed`."""


class Store(ABC):
    @abstractmethod
    def url(self, key: str) -> str: ...

    def reachable(self) -> bool:
        """False for a folder that does not exist, which would look like an empty one."""
        return True

    @abstractmethod
    def read(self, key: str) -> bytes | None: ...

    @abstractmethod
    def write(self, key: str, content: bytes) -> None: ...

    def write_checksummed(self, key: str, content: bytes) -> None:
        """For what is checked when it is read, and can be made again. It need not survive a power cut."""
        self.write(key, content)

    @abstractmethod
    def create(self, key: str, content: bytes) -> bool:
        """Write unless the key exists. Of any number of racing writers, exactly one gets True."""

    @abstractmethod
    def exists(self, key: str) -> bool: ...

    @abstractmethod
    def delete(self, key: str) -> None: ...

    @abstractmethod
    def move(self, key: str, to: str) -> None:
        """Rename within a folder. Does nothing if the key is gone."""

    @abstractmethod
    def entries(self, prefix: str) -> Iterator[ObjectInfo]:
        """Everything below a prefix, which is empty or ends in a slash."""

    def unfinished_uploads(self, prefix: str) -> Iterator[tuple[str, float]]:
        """The keys that `entries` does not list yet, each with the time when a part of it last arrived."""
        return iter(())

    @abstractmethod
    def upload(self, key: str, path: Path) -> None: ...

    @abstractmethod
    def download(self, key: str, path: Path) -> None: ...

    def local_copy(self, key: str) -> AbstractContextManager[Path]:
        """A local file to read until the block ends."""
        return nullcontext(self.cached(key))

    @abstractmethod
    def cached(self, key: str) -> Path:
        """A local file to read for as long as needed. Only for keys whose content never changes."""

    def holding_cached(self) -> AbstractContextManager[None]:
        """What `cached` gives is needed only until this block ends, not until the process does."""
        return nullcontext()

    def evict(self, key: str) -> None:  # noqa: B027
        """Drop this machine's copy, if the store is elsewhere."""


class ReadOnlyStore(Store):
    """For commands that only look. What they would cache or clear away is left as it is."""

    def __init__(self, store: Store) -> None:
        self.store = store

    def url(self, key: str) -> str:
        return self.store.url(key)

    def read(self, key: str) -> bytes | None:
        return self.store.read(key)

    def exists(self, key: str) -> bool:
        return self.store.exists(key)

    def entries(self, prefix: str) -> Iterator[ObjectInfo]:
        return self.store.entries(prefix)

    def download(self, key: str, path: Path) -> None:
        self.store.download(key, path)

    def local_copy(self, key: str) -> AbstractContextManager[Path]:
        return self.store.local_copy(key)

    def cached(self, key: str) -> Path:
        return self.store.cached(key)

    def create(self, key: str, content: bytes) -> bool:
        return True

    def write(self, key: str, content: bytes) -> None: ...

    def delete(self, key: str) -> None: ...

    def move(self, key: str, to: str) -> None: ...

    def upload(self, key: str, path: Path) -> None: ...
