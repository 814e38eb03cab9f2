"""What every list of found strokes shows, whatever its format."""

import math
from collections import Counter
from collections.abc import Sequence

from sidespin.interface.columns import SIDES
from sidespin_models.rallies.prediction import FoundStroke
from sidespin_models.strokes.taxonomy import NEGATIVE

_LEAST_SURE_SHARE = 0.1


def doubts(strokes: Sequence[FoundStroke]) -> list[str]:
    """For each stroke, what a person should check first: `stroke`, `side`, `label`, several, or nothing."""
    unsure = _least_sure([stroke.confidence for stroke in strokes])
    unsure_label = _least_sure([stroke.label_confidence for stroke in strokes])
    found = []
    for index, stroke in enumerate(strokes):
        # Players take turns, so a side is wrong here, or a stroke is missing or false.
        twice = index > 0 and (strokes[index - 1].rally, strokes[index - 1].side) == (
            stroke.rally,
            stroke.side,
        )
        reasons = {
            "stroke": index in unsure or stroke.label == NEGATIVE,
            "side": twice,
            "label": index in unsure_label,
        }
        found.append(", ".join(name for name, applies in reasons.items() if applies))
    return found


def _least_sure(confidences: Sequence[float | None]) -> set[int]:
    ranked = sorted((value, index) for index, value in enumerate(confidences) if value is not None)
    return {index for _, index in ranked[: math.ceil(_LEAST_SURE_SHARE * len(ranked))]}


def names_by_side(strokes: Sequence[FoundStroke]) -> dict[str, Counter[str | None]]:
    """How often each player who is in view played each stroke."""
    counts = {side: Counter(stroke.label for stroke in strokes if stroke.side == side) for side in SIDES}
    return {side: names for side, names in counts.items() if names}


def clock(seconds: float, decimals: int = 0) -> str:
    """As `m:ss` or `h:mm:ss`, which a sheet may hold too."""
    minutes, rest = divmod(round(seconds, decimals), 60)
    hours, minutes = divmod(int(minutes), 60)
    tail = f"{rest:0{3 + decimals if decimals else 2}.{decimals}f}"
    return f"{hours}:{minutes:02}:{tail}" if hours else f"{minutes}:{tail}"


def counted(count: int, one: str, several: str) -> str:
    return f"{count:,} {one if count == 1 else several}"
