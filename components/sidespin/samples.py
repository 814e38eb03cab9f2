"""A sample is one accepted row of a sheet: a routine or a stroke."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from pydantic import BaseModel, ConfigDict

from sidespin_models.contract import Json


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
