"""A stroke model's answer."""

from sidespin_models.interface import Prediction


class StrokePrediction(Prediction, frozen=True):
    label: str
    probabilities: dict[str, float]
    """By label."""
    members: dict[str, dict[str, float]] = {}
    """The probabilities of each member that could answer, and of the paper's ensembles."""
    warnings: list[str] = []

    @property
    def confidence(self) -> float:
        return self.probabilities[self.label]
