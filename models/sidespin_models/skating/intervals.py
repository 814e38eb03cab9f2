"""How far a fit's scores may be off, from its errors on competitions that it had not learnt."""

import math
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from sidespin_models.interface import Example
from sidespin_models.skating.prediction import ScoreIntervals
from sidespin_models.skating.sample import RoutineDetails, RoutineScores

COVERAGE = 0.8
_RECENT_COMPETITIONS = 12
_FEWEST_ERRORS = 4
"""The largest of four errors is exceeded by one new error in five."""
_ENOUGH_ERRORS = 20


class HalfWidths(BaseModel, frozen=True):
    """Those of the intervals for one discipline and segment, in points."""

    discipline: str | None
    segment: str | None
    usual_total: float
    tes: float
    pcs: float
    total: float


def half_widths(
    examples: Sequence[Example[RoutineScores, RoutineDetails]], errors: np.ndarray
) -> list[HalfWidths]:
    """`errors` is `[examples, 2]`, of TES and PCS, and NaN where an example was never held out.

    A discipline and segment with few errors borrows those of all, in proportion to its usual total.
    """
    sizes = np.abs(np.column_stack([errors, errors.sum(axis=1)]))
    events: dict[tuple[str | None, str | None], list[int]] = {}
    for row in sorted(range(len(examples)), key=lambda row: examples[row].date):
        details = examples[row].details
        events.setdefault((details.discipline, details.segment), []).append(row)

    usual, own = {}, {}
    for event, rows in events.items():
        usual[event] = float(np.mean([examples[row].targets.tes + examples[row].targets.pcs for row in rows]))
        known = [row for row in rows if np.isfinite(sizes[row]).all()]
        recent = list(dict.fromkeys(examples[row].competition for row in known))[-_RECENT_COMPETITIONS:]
        own[event] = sizes[[row for row in known if examples[row].competition in recent]]
    relative = np.concatenate([own[event] / usual[event] for event in events])
    if len(relative) < _FEWEST_ERRORS:
        return []

    widths = []
    for event, level in usual.items():
        tes, pcs, total = _bound(own[event] if len(own[event]) >= _ENOUGH_ERRORS else relative * level)
        widths.append(
            HalfWidths(
                discipline=event[0], segment=event[1], usual_total=level, tes=tes, pcs=pcs, total=total
            )
        )
    return widths


def _bound(sizes: np.ndarray) -> list[float]:
    """For each column, the value that a new error stays within with probability `COVERAGE`."""
    return np.sort(sizes, axis=0)[math.ceil(COVERAGE * (len(sizes) + 1)) - 1].tolist()


def intervals(
    widths: Sequence[HalfWidths], scores: RoutineScores, details: RoutineDetails
) -> ScoreIntervals | None:
    """Where the details do not tell the discipline and segment, the size of the scores does."""
    if not widths:
        return None
    total = scores.tes + scores.pcs
    matching = [
        each
        for each in widths
        if details.discipline in (None, each.discipline) and details.segment in (None, each.segment)
    ]
    half = min(matching or widths, key=lambda each: abs(each.usual_total - total))
    return ScoreIntervals(
        tes=_around(scores.tes, half.tes), pcs=_around(scores.pcs, half.pcs), total=_around(total, half.total)
    )


def _around(score: float, half_width: float) -> tuple[float, float]:
    return max(score - half_width, 0.0), score + half_width
