"""What the gate judges: the challenger's answers on the test set, and its rivals'."""

from pydantic import BaseModel, ConfigDict

from sidespin.interface.samples import Sample, Scored
from sidespin_models.interface import Json


class ChampionResults(BaseModel):
    """The champion, or an earlier one."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    version: int
    indices: list[int] = []
    """Which of the contest's samples its measured fit has not seen."""
    answers: list[Json] = []
    """One for each index."""
    problem: str | None = None
    """Why it cannot be compared, if it cannot."""


class EvaluationResults(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    samples: list[Sample]
    """The test samples that the challenger's measured fit has not seen."""
    answers: list[Json]
    baseline_answers: list[Json]
    slices: list[dict[str, str]]
    """For each sample, the groups it belongs to."""
    champion: ChampionResults | None = None
    former_champions: list[ChampionResults] = []
    """Those that were not rolled back."""
    held_out: bool = True
    """False if there were too few competitions to hold any out."""

    @property
    def challenger(self) -> Scored:
        return Scored(self.samples, self.answers)

    @property
    def baseline(self) -> Scored:
        return Scored(self.samples, self.baseline_answers)

    def against(self, rival: ChampionResults) -> tuple[Scored, Scored]:
        """The challenger and the rival on the samples that neither has seen."""
        challenger = self.challenger.take(rival.indices)
        return challenger, Scored(challenger.samples, rival.answers)
