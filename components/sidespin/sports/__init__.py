"""The sports, by name."""

from sidespin.interface.sport import Sport
from sidespin.sports.rallies import RALLIES
from sidespin.sports.skating import SKATING
from sidespin.sports.strokes import STROKES
from sidespin_models.errors import InputError

SPORTS: dict[str, Sport] = {sport.name: sport for sport in (SKATING, STROKES, RALLIES)}


def sport_named(name: str) -> Sport:
    if name not in SPORTS:
        raise InputError(f"There is no sport called {name!r}. Choose from: {', '.join(SPORTS)}.")
    return SPORTS[name]
