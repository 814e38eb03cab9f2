"""A sample is one accepted row of a sheet: a routine or a stroke."""

import datetime
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from pydantic import BaseModel, ConfigDict

from sidespin_models.interface import Json


class Sample(BaseModel):
    model_config = ConfigDict(frozen=True)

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


class Quarantined(BaseModel):
    """A row that is kept out of training and evaluation."""

    model_config = ConfigDict(frozen=True)

    competition: str
    video: str
    where: str
    reason: str


@dataclass(frozen=True)
class Scored:
    """Samples, and one model's answer for each."""

    samples: Sequence[Sample]
    answers: Sequence[Json]

    def __len__(self) -> int:
        return len(self.samples)

    def take(self, indices: Sequence[int]) -> Self:
        return type(self)([self.samples[i] for i in indices], [self.answers[i] for i in indices])

    def by_competition(self) -> dict[str, Self]:
        indices: dict[str, list[int]] = {}
        for index, sample in enumerate(self.samples):
            indices.setdefault(sample.competition, []).append(index)
        return {name: self.take(chosen) for name, chosen in indices.items()}
