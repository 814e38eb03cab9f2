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


class RoutinePrediction(Prediction, frozen=True):
    scores: RoutineScores
    timeline: list[ClipScores] = []
    """Adds up to `scores`. The baseline has none."""
    warnings: list[str] = []
