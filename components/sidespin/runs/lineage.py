"""What made a model: its code, its libraries, and the pinned revisions of its pretrained weights."""

import platform
from collections.abc import Iterator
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
from sidespin_models.encoders.weights import current_revision, is_folder
from sidespin_models.recipe import Pretrained

_LIBRARIES = ("torch", "torchvision", "timm", "transformers", "av", "numpy", "safetensors")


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
    """The commit that a name stood for when this store first used it."""

    name: str
    revision: str


def with_revisions(store: Store, section: SectionT) -> SectionT:
    if isinstance(section, Pretrained):
        return section.model_copy(update={"revision": _revision(store, section)})
    nested = {name: with_revisions(store, value) for name, value in section if isinstance(value, BaseModel)}
    return section.model_copy(update=nested)


def named_weights(section: BaseModel) -> Iterator[Pretrained]:
    for _, value in section:
        if isinstance(value, Pretrained):
            yield value
        elif isinstance(value, BaseModel):
            yield from named_weights(value)


def _revision(store: Store, weights: Pretrained) -> str:
    if is_folder(weights):
        return weights.revision or current_revision(weights)
    name = digest(weights)
    seen = FirstSeen.find(store, name)
    if seen is None:
        seen = FirstSeen(name=weights.name, revision=current_revision(weights)).commit(store, name)
    return seen.revision
