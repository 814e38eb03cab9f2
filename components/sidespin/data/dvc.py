"""The DVC remote inside the store.

Files go straight to the remote, and DVC's own Tree writes the manifest. `dvc add` would need the older
competitions on disk, or silently forget them, and would keep a second copy of every video in its cache.
"""

import os
from collections.abc import Mapping
from pathlib import Path

import yaml
from configobj import ConfigObj
from pydantic import BaseModel

from sidespin.storage.base import Store
from sidespin.storage.local import LocalStore

REMOTE = "dvc"
POINTER_FILE = "data.dvc"


class StoredFile(BaseModel, frozen=True):
    md5: str
    size: int


class Pointer(StoredFile, frozen=True):
    """What a `.dvc` file says of a folder."""

    nfiles: int


NO_FILES = Pointer(md5="d751713988987e9331980363e24189ce.dir", size=0, nfiles=0)


def object_key(md5: str) -> str:
    return f"{REMOTE}/files/md5/{md5[:2]}/{md5[2:]}"


def write_manifest(store: Store, files: Mapping[str, StoredFile]) -> Pointer:
    """Record which file lies at which path below `data/`."""
    from dvc_data.hashfile.hash_info import HashInfo
    from dvc_data.hashfile.tree import Tree

    tree = Tree()
    for path, file in files.items():
        tree.add(tuple(path.split("/")), None, HashInfo("md5", file.md5))
    tree.digest()
    store.write(object_key(tree.oid), tree.as_bytes())
    return Pointer(md5=tree.oid, size=sum(file.size for file in files.values()), nfiles=len(files))


def point_at(folder: Path, store: Store, pointer: Pointer) -> None:
    """Make the folder a DVC project whose `data` is the pointer's, and whose remote is the store's."""
    project = LocalStore(folder)
    text = yaml.safe_dump(
        {"outs": [{**pointer.model_dump(), "hash": "md5", "path": "data"}]}, sort_keys=False
    )
    if project.read(POINTER_FILE) != text.encode():
        project.write(POINTER_FILE, text.encode())

    if not has_remote(folder, store):
        config, url = _config(folder), _remote_url(folder, store)
        core = {"remote": "store", "no_scm": True, "analytics": False, "check_update": False}
        config.merge({"core": core, 'remote "store"': {"url": url}})
        project.create(".dvc/.gitignore", b"/config.local\n/tmp\n/cache\n")
        config.write()


def read_pointer(folder: Path) -> Pointer | None:
    """None if data.dvc is missing or damaged."""
    try:
        return Pointer.model_validate(yaml.safe_load((folder / POINTER_FILE).read_bytes())["outs"][0])
    except (FileNotFoundError, yaml.YAMLError, LookupError, TypeError, ValueError):
        return None


def has_remote(folder: Path, store: Store) -> bool:
    return _config(folder).get('remote "store"', {}).get("url") == _remote_url(folder, store)


def _config(folder: Path) -> ConfigObj:
    return ConfigObj(str(folder / ".dvc" / "config"), encoding="utf-8", interpolation=False)


def _remote_url(folder: Path, store: Store) -> str:
    url = store.url(REMOTE)
    return os.path.relpath(url, folder / ".dvc") if Path(url).is_relative_to(folder) else url
