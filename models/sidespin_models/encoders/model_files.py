"""Finds the networks that are published as one file at an address, and checks them by SHA-256."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs

from sidespin_models.errors import InfrastructureError, InputError
from sidespin_models.recipe import BLAZEPOSE, ModelFile

FOLDER = "SIDESPIN_MODELS"
MIRROR = "SIDESPIN_MODELS_URL"
"""The address of a folder to download from in place of the publisher's, or `off` to download nothing."""

# As MediaPipe's build files give them.
_ADDRESSES = {
    BLAZEPOSE: "https://storage.googleapis.com/mediapipe-assets/pose_landmark_full.tflite"
    "?generation=1661875894245786"
}
_SHA256 = {BLAZEPOSE: "e9a5c5cb17f736fafd4c2ec1da3b3d331d6edbe8a0d32395855aeb2cdfd64b9f"}
_TIMEOUT = 10
_NOT_KEPT: dict[Path, bytes] = {}
"""What this process could not write into a read-only folder."""


class MissingModelFile(InfrastructureError):
    """There is no copy of the file, and it cannot be downloaded."""


def models_folder() -> Path:
    return Path(os.environ.get(FOLDER) or platformdirs.user_cache_path("sidespin") / "models").expanduser()


def model_bytes(file: ModelFile, spare: Callable[[], bytes | None] = lambda: None) -> bytes:
    """The file's content, from the folder. One that is not there is taken from `spare` or downloaded."""
    path = models_folder() / file.name
    try:
        content = _NOT_KEPT.get(path) or path.read_bytes()
    except FileNotFoundError:
        content = spare() or b""
        if not _is_whole(file, content):
            content = _download(file)
        _keep(content, path)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Set {FOLDER} to its folder.") from error
    if not _is_whole(file, content):
        raise InputError(
            f"{path} is damaged, or another model. Delete it, or replace it with {_ADDRESSES[file]}"
        )
    return content


def _is_whole(file: ModelFile, content: bytes) -> bool:
    return hashlib.sha256(content).hexdigest() == _SHA256[file]


def _download(file: ModelFile) -> bytes:
    import requests

    def failure(cause: str) -> MissingModelFile:
        return MissingModelFile(
            f"{file.name} is not in {models_folder()}, and {cause}. Save it there from {_ADDRESSES[file]}, "
            f"or set {FOLDER} to a folder that holds it."
        )

    mirror = os.environ.get(MIRROR)
    if mirror == "off":
        raise failure(f"{MIRROR} is off")
    try:
        address = f"{mirror.rstrip('/')}/{file.name}" if mirror else _ADDRESSES[file]
        response = requests.get(address, timeout=_TIMEOUT)
    except requests.RequestException as error:
        # The error's own text would repeat the address, and a mirror's may hold a password.
        raise failure(f"its download failed ({type(error).__name__})") from None
    if not response.ok:
        raise failure(f"its download failed (HTTP {response.status_code})")
    if not _is_whole(file, response.content):
        raise failure("the download was another file")
    return response.content


def _keep(content: bytes, path: Path) -> None:
    """Whole or not at all, as workers may download at once."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            Path(scratch, path.name).write_bytes(content)
            Path(scratch, path.name).replace(path)
    except OSError:
        _NOT_KEPT[path] = content
