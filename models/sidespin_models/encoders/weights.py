"""Finds published weights: on the Hugging Face hub by name, or in a folder."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sidespin_models.errors import InfrastructureError, InputError
from sidespin_models.recipe import Pretrained

NEAR = "SIDESPIN_ENCODERS_NEAR"


def is_folder(weights: Pretrained) -> bool:
    return Path(weights.name).is_absolute()


def current_revision(weights: Pretrained) -> str:
    """The commit that the name stands for in the cache, else on the hub; or a hash of a folder's content."""
    if is_folder(weights):
        return content_hash(_existing_folder(weights))
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    with _explained(weights):
        config = try_to_load_from_cache(weights.name, "config.json", revision=weights.revision)
        if not isinstance(config, str):
            config = hf_hub_download(weights.name, "config.json", revision=weights.revision)
    return Path(config).parent.name


def look_for_folders_near(path: Path) -> None:
    """Say where a workspace now lies, to this process and to those that it starts."""
    os.environ[NEAR] = str(path)


def find_folder(weights: Pretrained) -> Path | None:
    """The folder with this revision's content: where it was, or where a move of the workspace has put it."""
    recorded, near = Path(weights.name), Path(os.environ.get(NEAR, "/"))
    tails = [Path(*recorded.parts[first:]) for first in range(1, len(recorded.parts))]
    for folder in (recorded, *(root / tail for root in (near, *near.parents) for tail in tails)):
        if os.access(folder / "config.json", os.R_OK) and content_hash(folder) == weights.revision:
            return folder
    return None


def weights_folder(weights: Pretrained) -> Path:
    """A local folder with the configuration and weights. The hub is asked only for what is not cached."""
    if is_folder(weights):
        folder = find_folder(weights) if weights.revision else _existing_folder(weights)
        if folder is None:
            raise InputError(
                f"The weights in {_existing_folder(weights)} have changed since this model was trained. "
                "Put the earlier files back, or retrain."
            )
        return folder
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    revision = weights.revision or current_revision(weights)
    with _explained(weights):
        config = Path(hf_hub_download(weights.name, "config.json", revision=revision))
        for name in ("model.safetensors", "pytorch_model.bin"):
            if (config.parent / name).exists():
                return config.parent
        with suppress(EntryNotFoundError):
            hf_hub_download(weights.name, "preprocessor_config.json", revision=revision)
        try:
            hf_hub_download(weights.name, "model.safetensors", revision=revision)
        except EntryNotFoundError:
            # Older repositories have only this file, which transformers opens with weights_only=True.
            hf_hub_download(weights.name, "pytorch_model.bin", revision=revision)
    return config.parent


def _existing_folder(weights: Pretrained) -> Path:
    folder = Path(weights.name)
    if not (folder / "config.json").is_file():
        raise InputError(f"{folder} holds no config.json. Name a folder written by save_pretrained.")
    return folder


def content_hash(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(path for path in folder.iterdir() if path.is_file()):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


@contextmanager
def _explained(weights: Pretrained) -> Iterator[None]:
    from huggingface_hub.errors import HFValidationError, RepositoryNotFoundError, RevisionNotFoundError

    try:
        yield
    except (HFValidationError, RepositoryNotFoundError, RevisionNotFoundError) as error:
        raise InputError(
            f"The Hugging Face hub has no {weights.name} at revision {weights.revision or 'main'}. "
            "Check the name in sidespin.yaml; a folder must start with / or ./"
        ) from error
    except OSError as error:
        raise InfrastructureError(
            f"Could not download {weights.name}: {str(error).splitlines()[0]} "
            "Check the connection to huggingface.co, or name a folder that holds the weights."
        ) from error
