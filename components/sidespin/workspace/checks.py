"""What must hold before a command touches a workspace: usable paths, and the store that it has been using."""

import re
import tempfile
from pathlib import Path

from sidespin.data import dvc
from sidespin.registry.alias import require_store
from sidespin.settings import Settings
from sidespin.storage import open_store
from sidespin.storage.local import printable
from sidespin_models.errors import InfrastructureError, InputError

_ESCAPE = "%[0-9A-Fa-f]{2}"
_LONGEST_REGISTRY_PATH = 470
"""In bytes. SQLite takes 512, with the names of its files."""


def check_paths(folder: Path) -> None:
    for what, path in (("The workspace", str(folder)), ("TMPDIR", tempfile.gettempdir())):
        if printable(path) != path:
            raise InputError(f"{what} is {printable(path)}, which is not UTF-8. Rename it, or use another.")
    if found := re.search(_ESCAPE, tempfile.gettempdir()):
        raise InputError(
            f"TMPDIR is {tempfile.gettempdir()}, whose `{found[0]}` MLflow misreads. Use another."
        )


def check_registry_path(registry: str) -> None:
    """MLflow takes a registry's path as a URL, and would open another place than the one that is meant."""
    if "://" in registry:
        return
    remedy = "Move the workspace, or set `registry` in sidespin.yaml to another folder."
    if found := re.search(rf"\?|{_ESCAPE}", registry):
        raise InputError(
            f"MLflow cannot keep a registry at {registry}, as the path has `{found[0]}`. {remedy}"
        )
    if len(printable(registry).encode()) > _LONGEST_REGISTRY_PATH:
        raise InputError(
            f"The path {registry} is too long for SQLite, at over {_LONGEST_REGISTRY_PATH} bytes. {remedy}"
        )


def check_store(folder: Path, settings: Settings) -> None:
    """A missing store looks like an empty one. Following it would have `dvc pull` delete the user's copy."""
    store, pointer = open_store(settings.store), dvc.read_pointer(folder)
    remedy = "Mount its disk, or correct `store` in sidespin.yaml."
    if pointer and pointer.nfiles and not store.exists(dvc.object_key(pointer.md5)):
        fault = "is another one or an older backup" if any(store.entries("data/")) else "is missing or empty"
        raise InfrastructureError(
            f"The store {settings.store} {fault}: it lacks the {pointer.nfiles} files that data.dvc "
            f"names. {remedy} To go on with this store as it is, move `data` away if you have pulled it, "
            f"and delete {folder / dvc.POINTER_FILE}."
        )
    # Until it has data, a workspace may be pointed at a new place.
    if pointer and not store.reachable() and dvc.has_remote(folder, store):
        raise InfrastructureError(
            f"The store {settings.store} is missing. {remedy} To start with an empty one, make that folder."
        )
    require_store(settings)
