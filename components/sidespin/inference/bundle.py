"""A bundle is a trained model as data. Evaluation, `predict` and the MLflow model all open it here."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from pydantic import BaseModel, ValidationError

from sidespin.interface.samples import Footage
from sidespin.interface.sport import Sport
from sidespin.sports import sport_named
from sidespin_models.encoders.model_files import model_bytes
from sidespin_models.errors import InfrastructureError
from sidespin_models.gpu.checks import start_checks
from sidespin_models.interface import Extractor, Json, Model
from sidespin_models.recipe import ModelFile, Recipe, sections_in

if TYPE_CHECKING:
    import torch

log = logging.getLogger(__name__)

FitName = Literal["measured", "refit"]
MANIFEST = "bundle.json"
VERSION_FILE = "version.txt"
"""Lies beside the bundle in an MLflow model, whose loader is not told what version it loads."""


class BundleManifest(BaseModel):
    format: Literal[1] = 1
    sport: str
    kind: str
    recipe: Json
    features_revision: Literal[1] = 1
    served: FitName
    seen: dict[FitName, list[Footage]]
    """What each fit was trained or tuned on, by content hash."""


@dataclass(frozen=True)
class Bundle:
    """A folder with the manifest, one folder per fit, and the model files that its recipe names."""

    folder: Path
    manifest: BundleManifest
    version: int | None = None
    """Its number in the registry, where that is known."""

    @classmethod
    def open(cls, folder: Path, version: int | None = None) -> Self:
        try:
            return cls(folder, BundleManifest.model_validate_json((folder / MANIFEST).read_bytes()), version)
        except ValidationError as error:
            raise InfrastructureError(
                f"{folder / MANIFEST} is damaged, or was written by a later sidespin. Try upgrading."
            ) from error

    @classmethod
    def write(cls, folder: Path, manifest: BundleManifest) -> Self:
        (folder / MANIFEST).write_text(manifest.model_dump_json(indent=2), encoding="utf-8")
        return cls(folder, manifest)

    @property
    def sport(self) -> Sport:
        return sport_named(self.manifest.sport)

    @property
    def recipe(self) -> Recipe:
        return self.sport.recipe.from_stored(self.manifest.recipe)

    def extractor(self, device: torch.device) -> Extractor:
        for file in sections_in(self.recipe, ModelFile):
            model_bytes(file, (self.folder / file.name).read_bytes)
        return self.sport.family.extractor(self.recipe, device)

    def load(self, fit: FitName, device: torch.device) -> Model:
        return self.sport.family.load(self.folder / fit, self.recipe, device)


def local_device(wanted: str = "auto", fast: bool = True) -> torch.device:
    """This process's GPU if a kernel runs on it, unless the CPU is wanted. `fast` is compute.fast."""
    import torch

    from sidespin_models.gpu.device import gpu_problem

    start_checks("on" if fast else "off")
    if wanted == "cpu":
        return torch.device("cpu")
    problem = gpu_problem()
    if problem and torch.cuda.device_count():
        log.warning("The CPU is used, since PyTorch cannot compute on the GPU: %s", problem)
    return torch.device("cpu" if problem else "cuda")
