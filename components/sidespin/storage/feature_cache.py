"""The feature cache: one checksummed safetensors file per sample."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from sidespin.storage.base import Store
from sidespin.storage.records import refuse_later_format
from sidespin_models.errors import InfrastructureError
from sidespin_models.interface import Features

FEATURES = "features/"

_intact: set[tuple[str, int, int, int]] = set()
"""The stamps of the files whose checksum this process has verified."""


class DamagedFeatures(InfrastructureError):
    """The entry has been dropped, so the next extraction makes it again."""


def feature_path(name: str) -> str:
    return f"{FEATURES}{name[:2]}/{name}.safetensors"


def stored_features(store: Store) -> set[str]:
    return {Path(entry.key).stem for entry in store.entries(FEATURES)}


def write_features(store: Store, name: str, features: Features, fast_paths: Sequence[str] = ()) -> None:
    """`fast_paths` are those that the extracting worker had tried."""
    metadata = {"format": "1", "crc32": _checksum(features), "fast_paths": "\n".join(fast_paths)}
    store.write_checksummed(feature_path(name), save(features, metadata=metadata))


def fast_paths_of(store: Store, name: str) -> list[str]:
    with safe_open(store.cached(feature_path(name)), "np") as file:
        return file.metadata().get("fast_paths", "").splitlines()


def read_features(store: Store, name: str) -> Features:
    key = feature_path(name)
    for _ in ("this machine's copy", "the store's"):
        stamp = _stamp(path := store.cached(key))
        with suppress(SafetensorError), safe_open(path, "np") as file:
            refuse_later_format(store.url(key), (file.metadata() or {}).get("format", ""))
            features = {array: file.get_tensor(array) for array in file.offset_keys()}
            if stamp in _intact or _checksum(features) == (file.metadata() or {}).get("crc32"):
                _intact.add(stamp)
                return features
        store.evict(key)
    store.delete(key)
    raise DamagedFeatures(f"{store.url(key)} was damaged and has been dropped. Start the run again.")


def checked_path(store: Store, name: str) -> Path:
    """A local file with the features, which this process has found intact."""
    if _stamp(store.cached(feature_path(name))) not in _intact:
        read_features(store, name)
    return store.cached(feature_path(name))


def _stamp(path: Path) -> tuple[str, int, int, int]:
    """Differs whenever the content may."""
    status = path.stat()
    return str(path), status.st_ino, status.st_size, status.st_ctime_ns


def _checksum(features: Features) -> str:
    checksum = 0
    for name, array in sorted(features.items()):
        checksum = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), checksum)
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return f"{checksum:08x}"
