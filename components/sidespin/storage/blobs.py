"""Folders of weights, stored file by file under content hashes."""

from pathlib import Path
from typing import TypeAlias

from sidespin.hashing import file_hash
from sidespin.storage.base import Store
from sidespin_models.errors import InfrastructureError

BlobManifest: TypeAlias = dict[str, str]
"""SHA-256 by relative path."""

BLOBS = "blobs/"


class DamagedBlob(InfrastructureError):
    """A stored file is missing, or is not what was written."""


def hash_files(folder: Path) -> BlobManifest:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): file_hash(path) for path in files}


def store_files(store: Store, folder: Path) -> BlobManifest:
    tree = hash_files(folder)
    for name, sha256 in tree.items():
        store.upload(BLOBS + sha256, folder / name)
    return tree


def fetch_files(store: Store, tree: BlobManifest, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for name, sha256 in tree.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if present := store.exists(BLOBS + sha256):
            store.download(BLOBS + sha256, folder / name)
        if not present or file_hash(folder / name) != sha256:
            raise DamagedBlob(
                f"{store.url(BLOBS + sha256)}, a model's {name}, is missing or its hash differs. "
                "Restore it from a backup, or from the version's artifacts in MLflow."
            )
    return folder
