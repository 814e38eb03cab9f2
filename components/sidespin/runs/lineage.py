"""Which code and libraries made a model."""

import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path

import sidespin_models
from sidespin.hashing import digest, file_hash
from sidespin.runs.records import Plan, Selection, TrainedModel
from sidespin.storage.base import Store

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
