"""What made a model: its code, its libraries, and the pinned revisions of its pretrained weights."""

import logging
import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

import sidespin_models
from sidespin.hashing import digest, file_hash
from sidespin.runs.records import Plan, Selection, TrainedModel
from sidespin.storage.base import Store
from sidespin.storage.records import Record
from sidespin_models.encoders.model_files import MissingModelFile, model_bytes
from sidespin_models.encoders.weights import current_revision, find_folder, is_folder
from sidespin_models.errors import InfrastructureError
from sidespin_models.interface import Json
from sidespin_models.recipe import ModelFile, Pretrained, Section

log = logging.getLogger(__name__)

_LIBRARIES = ("torch", "torchvision", "timm", "transformers", "av", "numpy", "safetensors")
PRELOADED = "SIDESPIN_PRELOADED"
"""`up` names here the software that it has imported for its tasks."""


@cache
def code_version() -> str:
    """The release, and a hash of the source, which is the same for a checkout and for its wheel."""
    folders = [Path(__file__).parents[1], Path(sidespin_models.__path__[0])]
    hashes = [file_hash(path) for folder in folders for path in sorted(folder.rglob("*.py"))]
    return f"{version('sidespin')}+{digest(hashes)[:10]}"


def library_versions() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES}


def software() -> dict[str, str]:
    return {"sidespin": code_version(), "python": platform.python_version(), **library_versions()}


def installed_software() -> str:
    """A hash of what is on the disk now."""
    return digest([code_version.__wrapped__(), library_versions()])


def refuse_replaced_software() -> None:
    """A task would mix the old code with the new, and record only the new as its lineage."""
    if PRELOADED in os.environ and os.environ[PRELOADED] != installed_software():
        raise InfrastructureError(
            "sidespin or its libraries have changed since `up` loaded them. Stop it, and start it again."
        )


def lineage_of(store: Store, name: str) -> dict[str, str]:
    training = TrainedModel.load(store, name)
    selection = Selection.load(store, training.selection)
    return {
        "data_version": str(Plan.load(store, training.plan).data_version),
        "input_kind": selection.kind,
        "seed": str(selection.recipe["seed"]),
        "served_fit": training.served,
        "trained": f"{training.finished:%Y-%m-%d %H:%M} UTC",
        "training_key": name,
        "bundle_hash": digest(training.bundle),
        **training.software,
    }


SectionT = TypeVar("SectionT", bound=BaseModel)


class FirstSeen(Record, folder="encoders"):
    """The commit that a name stood for when this store first used it; or the path that a folder had."""

    REMEDY = "Restore it from a backup. Or delete it, and the next run takes the weights as they then are."

    name: str
    revision: str


def with_revisions(store: Store, section: SectionT) -> SectionT:
    if isinstance(section, Pretrained):
        return section.model_copy(update=dict(_pinned(store, section)))
    nested = {name: with_revisions(store, value) for name, value in section if isinstance(value, BaseModel)}
    pinned = section.model_copy(update=nested)
    for name, value in section:
        if isinstance(pinned, Section) and isinstance(value, ModelFile) and not _at_hand(store, value):
            pinned = pinned.without_file(name)
    return pinned


def _at_hand(store: Store, file: ModelFile) -> bool:
    """Decided once for a run, so that all its features are made alike, under keys that say how."""
    stored = store.read(_key_of(file))
    try:
        content = model_bytes(file, lambda: stored)
    except MissingModelFile as error:
        if stored is not None:
            raise  # The store's copy is damaged. Earlier models had keypoints, and the next must too.
        log.warning("This run goes without BlazePose, so its model estimates no keypoints. %s", error)
        return False
    if stored != content:
        store.write(_key_of(file), content)
    return True


def shared_model_bytes(store: Store, file: ModelFile) -> bytes:
    """The store's copy serves every machine that lacks the file, so only the first run needs a download."""
    return model_bytes(file, lambda: store.read(_key_of(file)))


def _key_of(file: ModelFile) -> str:
    return f"{FirstSeen.FOLDER}/{file.name}"


def _pinned(store: Store, weights: Pretrained) -> Pretrained:
    if is_folder(weights):
        pinned = weights.model_copy(update={"revision": weights.revision or current_revision(weights)})
        return _under_first_path(store, pinned)
    name = digest(weights)
    seen = FirstSeen.find(store, name)
    if seen is None:
        seen = FirstSeen(name=weights.name, revision=current_revision(weights)).commit(store, name)
    return weights.model_copy(update={"revision": seen.revision})


def _under_first_path(store: Store, weights: Pretrained) -> Pretrained:
    """Keys hash a folder's path, so one that has moved with its workspace keeps the path that they know."""
    name = digest(weights)
    seen = FirstSeen.find(store, name)
    if seen is None:
        paths = _paths_used(store, str(weights.revision))
        first = weights.name
        if first not in paths:
            first = next(
                (path for path in paths if find_folder(weights.model_copy(update={"name": path}))), first
            )
        seen = FirstSeen(name=first, revision=str(weights.revision)).commit(store, name)
    earlier = weights.model_copy(update={"name": seen.name})
    return earlier if earlier == weights or find_folder(earlier) else weights


def _paths_used(store: Store, revision: str) -> list[str]:
    """Where the folder with this content lay in earlier runs, the latest first."""
    entries = sorted(store.entries(f"{Selection.FOLDER}/"), key=lambda entry: -entry.changed)
    paths: list[str] = []
    for entry in entries:
        with suppress(InfrastructureError):
            paths += _named(Selection.load(store, Path(entry.key).stem).recipe, revision)
    return list(dict.fromkeys(paths))


def _named(section: Json, revision: str) -> Iterator[str]:
    if section.get("revision") == revision:
        yield section["name"]
    for value in section.values():
        if isinstance(value, dict):
            yield from _named(value, revision)
