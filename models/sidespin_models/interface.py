"""What the pipeline asks of a sport's models."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeAlias, TypeVar, runtime_checkable

from pydantic import BaseModel, SerializerFunctionWrapHandler, model_serializer

if TYPE_CHECKING:
    import numpy as np
    import torch

    from sidespin_models.input_checks import Concern
    from sidespin_models.media.video import Video
    from sidespin_models.training.context import TrainContext

Json: TypeAlias = dict[str, Any]
Features: TypeAlias = "dict[str, np.ndarray]"
"""One sample's arrays, each contiguous. Stored as one safetensors file."""


class SparseModel(BaseModel, frozen=True, extra="forbid", ser_json_inf_nan="constants"):
    """Dumps only the fields that it was given, so that a new optional one changes no stored JSON."""

    @model_serializer(mode="wrap")
    def _given_fields(self, dump: SerializerFunctionWrapHandler) -> Json:
        return {name: value for name, value in dump(self).items() if name in self.model_fields_set}


class Prediction(SparseModel, frozen=True):
    """A model's answer for one sample."""

    if TYPE_CHECKING:  # Each sport declares it after its own fields, so that it comes last in JSON.
        warnings: list[str] = []


CutT = TypeVar("CutT", bound=SparseModel)
"""Which part of a file a sample is, such as `start` and `end`. With no field given, the whole file."""
TargetsT = TypeVar("TargetsT", bound=SparseModel)
"""What is predicted, such as `tes` or `label`."""
DetailsT = TypeVar("DetailsT", bound=SparseModel)
"""What is known without a judge, such as `segment` or `player`."""
PredictionT = TypeVar("PredictionT", bound=Prediction)


@dataclass(frozen=True)
class Recording(Generic[CutT]):
    """One input file and the samples wanted from it, so that it is decoded once."""

    path: Path
    name: str
    """The user's name for it. Stored files are named by hash, so only this has the extension."""
    sidecars: Mapping[str, Path]
    """Files that lie beside it, by role (`audio`, `pose`)."""
    cuts: Mapping[str, CutT]
    """By sample key."""
    video: Video | None = None
    """To be read in place of opening `path`, so that the caller decides how it is decoded."""


@dataclass(frozen=True)
class Extracted:
    key: str
    features: Features
    observed: SparseModel | None = None
    """Fields of the answer that only extraction knows, such as where the player is. They are not stored."""
    warning: str | None = None
    """What makes the features doubtful, in the same words for every sample, so that it can be counted."""


@dataclass(frozen=True)
class ExtractionFailure:
    """A sample whose file turned out to be bad. The others go on."""

    key: str
    reason: str


class Extractor(Protocol):
    def extract(self, recordings: Iterable[Recording]) -> Iterator[Extracted | ExtractionFailure]:
        """Yield one result per cut, as soon as it is finished."""


class FrameExtractor(Protocol):
    """An extractor of strokes that also takes pictures which are decoded already."""

    def from_frames(
        self, key: str, pictures: Sequence[np.ndarray], times: np.ndarray, keypoints: np.ndarray, side: Any
    ) -> Extracted:
        """`keypoints` are the hitter's, `[pictures, 17, 3]` as in a pose file."""


@dataclass(frozen=True)
class Example(Generic[TargetsT, DetailsT]):
    """A labelled sample, ready to train on."""

    features: Path
    targets: TargetsT
    details: DetailsT
    competition: str
    date: datetime.date


@dataclass(frozen=True)
class TrainingData:
    """What one fit learns from."""

    train: Sequence[Example]
    validation: Sequence[Example]
    """May be empty, and always is for a refit."""
    measured: Path | None = None
    """For a refit on all data: the folder that the same call wrote for the measured fit.

    A member's training gets it only if `Recipe.refit_waits`.
    """


class Model(Protocol):
    """A trained model, loaded."""

    def predict(self, samples: Iterable[tuple[Features, Any]]) -> Sequence[Prediction]:
        """Answer for each sample's features and the sport's details, whatever else is in the batch.

        Raises InputError for features that this fit cannot take.
        """

    def concerns(self, features: Features) -> list[Concern]:
        """Why an answer for these features should not be believed. `predict` answers whatever they are."""


@runtime_checkable
class StreamingModel(Protocol):
    """A model that also answers for a video of any length as it is decoded, in flat memory."""

    def stream(
        self,
        extractor: Any,
        video: Video,
        cut: Any,
        namer: tuple[Any, Any] | None,
        on_progress: Callable[[float], None],
    ) -> Prediction:
        """`extractor` is its own family's, and `namer` a strokes model's extractor and model.

        `on_progress` is told how many seconds of the cut are done.
        """


class ModelFamily(Protocol):
    """A sport's models: `recipe` is that sport's Recipe, with every revision pinned."""

    def extractor(self, recipe: Any, device: torch.device) -> Extractor:
        """Load the encoders."""

    def self_test(self, recipe: Any, device: torch.device, folder: Path) -> None:
        """Extract and train briefly on made-up input in the empty `folder`, so that each fast path runs."""

    def near_duplicates(self, held_out: Sequence[Path], others: Sequence[Path]) -> list[tuple[int, int]]:
        """Index pairs of feature files that show one performance, even re-encoded or cut differently."""

    def summary(self, features: Features) -> np.ndarray:
        """A fixed-length vector that stands for a sample when drift is measured."""

    def members(self, recipe: Any, data: TrainingData) -> list[str]:
        """Name the parts that train independently, slowest first."""

    def train(self, member: str, recipe: Any, data: TrainingData, context: TrainContext, out: Path) -> None:
        """Train one member. Runs on every worker of the context; only rank 0's `out` is kept."""

    def assemble(
        self, members: Mapping[str, Path], recipe: Any, data: TrainingData, device: torch.device, out: Path
    ) -> None:
        """Join trained members into one self-contained folder."""

    def load(self, folder: Path, recipe: Any, device: torch.device) -> Model:
        """Open what `assemble` wrote."""
