"""Which code and libraries made a model."""

import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path

import sidespin
import sidespin_models
from sidespin.hashing import digest, file_hash

_LIBRARIES = ("torch", "torchvision", "timm", "transformers", "av", "numpy", "safetensors")


@cache
def code_version() -> str:
    """The release, and a hash of the source, which is the same for a checkout and for its wheel."""
    folders = [Path(package.__path__[0]) for package in (sidespin, sidespin_models)]
    hashes = [file_hash(path) for folder in folders for path in sorted(folder.rglob("*.py"))]
    return f"{version('sidespin')}+{digest(hashes)[:10]}"


def library_versions() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES}


def software() -> dict[str, str]:
    return {"sidespin": code_version(), "python": platform.python_version(), **library_versions()}
