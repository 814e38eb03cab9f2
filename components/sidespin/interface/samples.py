"""A sample is what a sheet labels and a model answers: a routine, a stroke, or a video of rallies."""

import datetime
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import pydantic
from pydantic import BaseModel, Field

from sidespin_models.interface import CutT, DetailsT, Json, PredictionT, TargetsT

T = TypeVar("T")
K = TypeVar("K")

REMARK_COLUMNS = ("version", "seen_in_training", "warnings", "error")
"""They end every sport's table of predictions."""


class Sample(BaseModel, frozen=True):
    """As it is stored, the same for every sport. `Sport.parse` gives it the sport's types."""

    competition: str
    date: datetime.date
    """The competition's date."""
    video: str
    where: str
    """Such as `labels.csv line 7`."""
    content: str
    """A hash of the footage and the cut: equal for two rows that show the same thing."""
    files: dict[str, str]
    """MD5 by role: `video`, and any sidecars."""
    kind: str
    cut: Json
    targets: Json
    details: Json
    reading: int = Field(1, exclude_if=lambda reading: reading == 1)
    """The highest of its files' `MediaInfo.reading`."""
    short_side: int | None = Field(None, exclude_if=lambda side: side is None)
    """Of the video's picture, in pixels."""

    def footage(self, span: tuple[str, str]) -> "Footage":
        """`span` names the columns at which a cut starts and ends."""
        return Footage(self.files["video"], self.cut.get(span[0], 0), self.cut.get(span[1]))


class Footage(NamedTuple):
    """A stretch of a file, in the units of the sport's cuts."""

    md5: str
    start: float
    end: float | None

    def repeats(self, other: "Footage") -> bool:
        """Whether the two share at least half of the shorter one, as after a cut has been corrected."""
        ends = [math.inf if footage.end is None else footage.end for footage in (self, other)]
        shared = min(ends) - max(self.start, other.start)
        return self.md5 == other.md5 and shared >= min(ends[0] - self.start, ends[1] - other.start) / 2


class Quarantined(BaseModel, frozen=True):
    """A row that is kept out of training and evaluation."""

    competition: str
    video: str
    where: str
    reason: str


@dataclass(frozen=True)
class Labelled(Generic[CutT, TargetsT, DetailsT]):
    """A sample in its sport's types."""

    competition: str
    video: str
    where: str
    cut: CutT
    targets: TargetsT
    details: DetailsT


@dataclass(frozen=True)
class Scored(Labelled[CutT, TargetsT, DetailsT], Generic[CutT, TargetsT, DetailsT, PredictionT]):
    """A sample, and one model's answer for it."""

    answer: PredictionT


@pydantic.dataclasses.dataclass(frozen=True)
class Predicted(Generic[CutT, TargetsT, DetailsT, PredictionT]):
    """One item of `predict`: the row that asked for it, and either an answer or an error."""

    video: str
    cut: CutT
    details: DetailsT
    answer: PredictionT | None
    version: int | None = None
    seen_in_training: bool = False
    """Whether the served fit has learnt this stretch of this very file."""
    error: str | None = None
    marks: TargetsT | None = None
    """The judges' scores or the label, where the sheet gives them."""
    loss: float | None = None
    """The answer's, against the marks."""
    path: Path | None = None
    """Where the video lies. It is not in the JSON."""
    named_by: int | None = None
    """The version of another sport's model that named what the answer found."""

    @pydantic.model_serializer
    def as_json(self) -> Json:
        asked = {"video": self.video, **self.cut.model_dump()}
        outcome = self.answer.model_dump(mode="json") if self.answer else {"error": self.error}
        compared = {"marks": self.marks.model_dump(), "loss": self.loss} if self.marks else {}
        # What was asked leads, and an answer does not overwrite it.
        return (
            asked
            | outcome
            | asked
            | {"version": self.version, "seen_in_training": self.seen_in_training}
            | ({"named_by": self.named_by} if self.named_by else {})
            | compared
        )

    def remarks(self) -> Json:
        """The cells of `REMARK_COLUMNS`."""
        warnings = " ".join(self.answer.warnings) if self.answer else ""
        cells = self.version, "yes" if self.seen_in_training else "no", warnings, self.error
        return dict(zip(REMARK_COLUMNS, cells, strict=True))


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """The groups are in the order of their first items."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
