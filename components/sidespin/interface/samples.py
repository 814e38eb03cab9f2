"""A sample is one accepted row of a sheet: a routine or a stroke."""

import datetime
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import pydantic
from pydantic import BaseModel

from sidespin_models.interface import CutT, DetailsT, Json, PredictionT, TargetsT

T = TypeVar("T")
K = TypeVar("K")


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
class Predicted(Generic[CutT, DetailsT, PredictionT]):
    """One answer of `predict`, with the row that asked for it."""

    video: str
    cut: CutT
    details: DetailsT
    answer: PredictionT

    @pydantic.model_serializer
    def as_json(self) -> Json:
        return {"video": self.video, **self.cut.model_dump(), **self.answer.model_dump()}


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """The groups are in the order of their first items."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
