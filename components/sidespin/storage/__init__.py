"""The store: a folder or an S3 prefix that every step can reach."""

from functools import cache
from pathlib import Path

from sidespin.storage.base import Store
from sidespin.storage.local import LocalStore


@cache
def open_store(location: str) -> Store:
    if location.startswith("s3://"):
        from sidespin.storage.s3 import S3Store

        return S3Store(location)
    return LocalStore(Path(location))
