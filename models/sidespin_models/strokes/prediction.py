"""A stroke model's answer."""

from typing import Literal

from sidespin_models.interface import Prediction, SparseModel


class JudgedPlayer(SparseModel, frozen=True):
    """Whose stroke was named. Both are None if nobody was found, and the whole picture was used."""

    side: Literal["left", "right", "near", "far"] | None = None
    """The side that was asked for, else the half of the picture that the player is in."""
    box: tuple[float, float, float, float] | None = None
    """Left, top, right and bottom in mid-stroke, as fractions of the picture."""


class StrokePrediction(Prediction, frozen=True):
    label: str
    probabilities: dict[str, float]
    """By label."""
    members: dict[str, dict[str, float]] = {}
    """The probabilities of each member that could answer, and of the paper's ensembles."""
    side: Literal["left", "right", "near", "far"] | None = None
    box: tuple[float, float, float, float] | None = None
    """As in `JudgedPlayer`. Stored features do not tell, so only `predict` gives these two."""
    warnings: list[str] = []

    @property
    def confidence(self) -> float:
        return self.probabilities[self.label]
