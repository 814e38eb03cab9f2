"""What the pipeline asks of a sport's models."""

from __future__ import annotations

import datetime
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

if TYPE_CHECKING:
    import numpy as np
    import torch

    from sidespin_models.training.context import TrainContext

Json: TypeAlias = dict[str, Any]
Features: TypeAlias = "dict[str, np.ndarray]"
"""One sample's arrays, each contiguous. Stored as one safetensors file."""


@dataclass(frozen=True)
class Recording:
    """One input file and the samples wanted from it, so that it is decoded once."""

    path: Path
    name: str
    """The user's name for it. Stored files are named by hash, so only this has the extension."""
    sidecars: Mapping[str, Path]
    """Files that lie beside it, by role (`audio`, `pose`)."""
    cuts: Mapping[str, Json]
    """Per sample key, which part of the file it is (`start`, `end`, `side`, ...); `{}` is the whole."""


@dataclass(frozen=True)
class Extracted:
    key: str
    features: Features


@dataclass(frozen=True)
class ExtractionFailure:
    """A sample whose file turned out to be bad. The others go on."""

    key: str
    reason: str


class Extractor(Protocol):
    def extract(self, recordings: Iterable[Recording]) -> Iterator[Extracted | ExtractionFailure]:
        """Yield one result per cut, as soon as it is finished."""


@dataclass(frozen=True)
class Example:
    """A labelled sample, ready to train on."""

    features: Path
    targets: Json
    """What is predicted (`tes`, `label`, ...). Targets that the sheet leaves out are absent."""
    details: Json
    """What is known without a judge (`segment`, `player`, ...)."""
    competition: str
    date: datetime.date


@dataclass(frozen=True)
class TrainingData:
    """What one fit learns from."""

    train: Sequence[Example]
    validation: Sequence[Example]
    """May be empty, and always is for a refit."""
    measured: Path | None = None
    """For a refit on all data: the folder that the same call wrote for the measured fit."""


class Model(Protocol):
    """A trained model, loaded."""

    def predict(self, samples: Iterable[tuple[Features, Json]]) -> list[Json]:
        """Answer for each sample's features and details, whatever else is in the batch.

        An answer is plain JSON, with a list of sentences under `warnings`.
        Raises InputError for features that this fit cannot take.
        """


class ModelFamily(Protocol):
    """A sport's models: `recipe` is that sport's Recipe, with every revision pinned."""

    def extractor(self, recipe: Any, device: torch.device) -> Extractor:
        """Load the encoders."""

    def near_duplicates(self, held_out: Sequence[Path], others: Sequence[Path]) -> list[tuple[int, int]]:
        """Index pairs of feature files that show one performance, even re-encoded or cut differently."""

    def summary(self, features: Features) -> np.ndarray:
        """A fixed-length vector that stands for a sample when drift is measured."""

    def members(self, recipe: Any, lesson: TrainingData) -> list[str]:
        """Name the parts that train independently, slowest first."""

    def train(self, member: str, recipe: Any, lesson: TrainingData, session: TrainContext, out: Path) -> None:
        """Train one member. Runs on every worker of the session; only its leader's `out` is kept."""

    def assemble(
        self, members: Mapping[str, Path], recipe: Any, lesson: TrainingData, device: torch.device, out: Path
    ) -> None:
        """Join trained members into one self-contained folder."""

    def load(self, folder: Path, recipe: Any, device: torch.device) -> Model:
        """Open what `assemble` wrote."""
