"""What the gate judges: the challenger's answers on the test set, and the champions'."""

from collections.abc import Mapping, Sequence
from typing import Annotated

from pydantic import BaseModel, BeforeValidator

from sidespin.interface.samples import Sample, Scored
from sidespin.interface.sport import Sport
from sidespin_models.interface import Json, Prediction

StoredAnswer = Annotated[
    Json, BeforeValidator(lambda one: one.model_dump() if isinstance(one, Prediction) else one)
]
"""A Prediction, kept as its JSON. `Sport.scored` reads it again."""


class ChampionResults(BaseModel, frozen=True, ser_json_inf_nan="constants"):
    """The champion, or an earlier one."""

    version: int
    indices: list[int] = []
    """Which of the evaluation's samples its measured fit has not seen."""
    answers: list[StoredAnswer] = []
    """One for each index."""
    problem: str | None = None
    """Why it cannot be compared, if it cannot."""


class EvaluationResults(BaseModel, frozen=True, ser_json_inf_nan="constants"):
    samples: list[Sample]
    """The test samples that the challenger's measured fit has not seen."""
    answers: list[StoredAnswer]
    baseline_answers: list[StoredAnswer]
    slices: list[dict[str, str]]
    """For each sample, the groups it belongs to."""
    champion: ChampionResults | None = None
    former_champions: list[ChampionResults] = []
    """Those that were not rolled back."""
    held_out: bool = True
    """False if there were too few competitions to hold any out."""

    def challenger(self, sport: Sport) -> list[Scored]:
        return sport.scored(self.samples, self.answers)

    def baseline(self, sport: Sport) -> list[Scored]:
        return sport.scored(self.samples, self.baseline_answers)

    def of(self, champion: ChampionResults, sport: Sport) -> list[Scored]:
        """A champion's answers, one for each of its indices."""
        return sport.scored([self.samples[index] for index in champion.indices], champion.answers)


def slice_indices(slices: Sequence[Mapping[str, str]]) -> dict[str, list[int]]:
    """Which samples each slice holds, under a name such as `segment: short`."""
    indices: dict[str, list[int]] = {}
    for index, groups in enumerate(slices):
        for name, value in groups.items():
            indices.setdefault(f"{name}: {value}", []).append(index)
    return indices
