"""What the gate judges: the challenger's answers on the test set, and the champions'."""

from collections.abc import Mapping, Sequence
from typing import Annotated

from pydantic import BaseModel, BeforeValidator

from sidespin.evaluation.label_review import Question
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
    """Which of the evaluation's samples this fit of it has not seen."""
    answers: list[StoredAnswer] = []
    """One for each index."""
    problem: str | None = None
    """Why it cannot be compared, if it cannot."""


class LabelResults(BaseModel, frozen=True):
    """The review of the challenger's competitions whose labels no approved version has learnt."""

    reviewed: list[str] = []
    questions: list[Question] = []


class EvaluationResults(BaseModel, frozen=True, ser_json_inf_nan="constants"):
    samples: list[Sample]
    """The test samples that the challenger's measured fit has not seen."""
    answers: list[StoredAnswer]
    baseline_answers: list[StoredAnswer]
    other_baselines: dict[str, list[StoredAnswer]] = {}
    slices: list[dict[str, str]]
    """For each sample, the groups it belongs to."""
    champion: ChampionResults | None = None
    """Its measured fit, so that recipe meets recipe."""
    live: ChampionResults | None = None
    """The champion's served fit, also where the challenger is the champion."""
    labels: LabelResults = LabelResults()
    former_champions: list[ChampionResults] = []
    """Those that were not rolled back."""
    held_out: bool = True
    """False if there were too few competitions to hold any out."""

    def challenger(self, sport: Sport) -> list[Scored]:
        return sport.scored(self.samples, self.answers)

    def baseline(self, sport: Sport) -> list[Scored]:
        return sport.scored(self.samples, self.baseline_answers)

    def others(self, sport: Sport) -> dict[str, list[Scored]]:
        return {name: sport.scored(self.samples, answers) for name, answers in self.other_baselines.items()}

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
