"""Places routines within their events."""

from collections.abc import Sequence

from sidespin_models.interface import Json


def event_of(details: Json) -> tuple[str, str]:
    """Only routines of one discipline and segment compete with each other."""
    return details.get("discipline", ""), details.get("segment", "")


def total(scores: Json, details: Json) -> float:
    """Deductions are a referee's count, not a prediction: they apply wherever the sheet has them."""
    return scores["tes"] + scores["pcs"] - abs(details.get("deductions", 0))


def places(totals: Sequence[float]) -> list[int]:
    """1 for the highest. Totals that are equal to the hundredth share a place."""
    rounded = [round(value, 2) for value in totals]
    descending = sorted(rounded, reverse=True)
    return [descending.index(value) + 1 for value in rounded]
