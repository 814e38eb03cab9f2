"""A skating model's answer."""

from pydantic import BaseModel

from sidespin_models.interface import Prediction
from sidespin_models.skating.sample import RoutineScores


class ClipScores(BaseModel, frozen=True):
    """What one clip adds to a routine's scores."""

    clip: int
    start: float | None
    """In seconds from the routine's start. Precomputed features do not tell."""
    tes: float
    pcs: float


class ScoreIntervals(BaseModel, frozen=True):
    """Each is `(low, high)`, and holds the judges' score for about 80% of new routines."""

    tes: tuple[float, float]
    pcs: tuple[float, float]
    total: tuple[float, float]
    """Of TES + PCS, before deductions."""


class RoutinePrediction(Prediction, frozen=True):
    scores: RoutineScores
    """With `model.form`, the forecast."""
    blind_scores: RoutineScores | None = None
    """Only with `model.form`: the scores without the skater's earlier marks."""
    earlier_marks: int | None = None
    """Only with `model.form`: how many marks the forecast has used."""
    timeline: list[ClipScores] = []
    """Adds up to `scores`. The baseline has none."""
    intervals: ScoreIntervals | None = None
    """None from the baseline, from a model of 0.1.0, and from one that had no competition to hold out."""
    warnings: list[str] = []
