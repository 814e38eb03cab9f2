"""The strokes that were found in a video."""

from itertools import groupby

from sidespin_models.interface import Prediction, SparseModel
from sidespin_models.rallies.sample import Side

RALLY_PAUSE = 3.0
"""A stroke that comes more seconds than this after the last begins a new rally."""


class FoundStroke(SparseModel, frozen=True):
    time: float
    """Of the contact, in seconds from the first frame."""
    side: Side
    confidence: float
    """That there is a stroke at this time, from 0 to 1."""
    rally: int
    """Counted from 1."""
    label: str | None = None
    label_confidence: float | None = None
    """Both are given where a strokes model named the stroke."""


class RallyPrediction(Prediction, frozen=True):
    strokes: list[FoundStroke]
    """In order of time."""
    seconds: float
    """How much of the video was analysed."""
    warnings: list[str] = []

    @property
    def rallies(self) -> list[list[FoundStroke]]:
        return [list(strokes) for _, strokes in groupby(self.strokes, lambda stroke: stroke.rally)]
