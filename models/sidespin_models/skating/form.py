"""Moves a blind score towards the skater's earlier marks, which makes it a forecast."""

import datetime
import difflib
from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel

from sidespin_models.interface import Example
from sidespin_models.skating.intervals import HalfWidths, half_widths
from sidespin_models.skating.sample import RoutineDetails, RoutineScores, skater_key

_HALF_LIFE_DAYS = 183
_DOUBT = 0.1
"""Marks that have faded to this weight count half."""
_PRIOR_PULL, _PRIOR_ROUTINES = 0.7, 10


class Mark(BaseModel, frozen=True):
    skater: str
    date: datetime.date
    discipline: str | None
    segment: str | None
    tes: float
    pcs: float

    def event(self) -> tuple[str | None, str | None]:
        return self.discipline, self.segment


class Form(BaseModel):
    marks: dict[str, list[Mark]]
    """By `skater_key`."""
    pull: tuple[float, float] = (_PRIOR_PULL, _PRIOR_PULL)
    """For TES and PCS, the part of the way from the blind score to fresh marks that a forecast goes."""
    gain: tuple[float, float] = (0, 0)
    """The points by which skaters better their earlier marks."""
    half_widths: list[HalfWidths] = []

    @classmethod
    def fit(cls, examples: Sequence[Example[RoutineScores, RoutineDetails]], errors: np.ndarray) -> Self:
        """`errors` are the blind scores' on held-out competitions: `[examples, 2]`, NaN where unknown."""
        form = cls(marks={})
        for one in examples:
            if (name := one.details.skater) and (key := skater_key(name)):
                mark = vars(one.details) | vars(one.targets) | {"date": one.details.day or one.date}
                form.marks.setdefault(key, []).append(Mark.model_validate(mark))

        rows, evidence = [], []
        for row in np.flatnonzero(np.isfinite(errors).all(axis=1)).tolist():
            one = examples[row]
            blind, date = errors[row] + (one.targets.tes, one.targets.pcs), one.details.day or one.date
            if earlier := form.earlier(one.details, date, blind.sum()):
                rows.append(row)
                evidence.append(_evidence(earlier, date, blind))
        if rows:
            terms, fitted = np.array(evidence), np.full_like(errors, np.nan)
            weights = np.array([_regress(terms[:, score], -errors[rows, score]) for score in range(2)])
            form.pull, form.gain = map(tuple, weights.T.tolist())
            fitted[rows] = errors[rows] + (terms * weights).sum(axis=2)
            form.half_widths = half_widths(examples, fitted)
        return form

    def earlier(self, details: RoutineDetails, date: datetime.date | None, total: float) -> list[Mark]:
        """The skater's marks in this discipline and segment, before the date if there is one.

        Where the details do not tell the event, it is the one whose marks lie nearest to the blind `total`.
        """
        marks = [
            mark
            for mark in self.marks.get(skater_key(details.skater or ""), [])
            if (date is None or mark.date < date)
            and details.discipline in (None, mark.discipline)
            and details.segment in (None, mark.segment)
        ]
        nearest = min(marks, key=lambda mark: abs(mark.tes + mark.pcs - total), default=None)
        return [mark for mark in marks if nearest and mark.event() == nearest.event()]

    def forecast(self, earlier: Sequence[Mark], date: datetime.date | None, blind: np.ndarray) -> np.ndarray:
        """TES and PCS. Without a date, the routine is taken to follow the newest that was learnt."""
        date = date or max(mark.date for marks in self.marks.values() for mark in marks)
        return blind + (_evidence(earlier, date, blind) * np.array([self.pull, self.gain]).T).sum(axis=1)

    def why_blind(self, details: RoutineDetails) -> str:
        """The warning for a routine that has no earlier marks."""
        if not (key := skater_key(details.skater or "")):
            return "No skater is named, so this is the blind score. Give `skater` for a forecast."
        warning = f"No earlier marks of {details.skater} in this event are known, so this is the blind score."
        if key in self.marks:
            return warning
        names = {marks[-1].skater.casefold(): marks[-1].skater for marks in self.marks.values()}
        close = difflib.get_close_matches(str(details.skater).casefold(), names, n=1, cutoff=0.8)
        return f"{warning} Did you mean {names[close[0]]}?" if close else warning


def _evidence(earlier: Sequence[Mark], date: datetime.date, blind: np.ndarray) -> np.ndarray:
    """For TES and PCS, what `pull` and `gain` multiply: `[2, 2]`. Both fade as the marks age."""
    weights = np.array([0.5 ** ((date - mark.date).days / _HALF_LIFE_DAYS) for mark in earlier])
    weights /= weights.sum() + _DOUBT
    gap = weights @ (np.array([(mark.tes, mark.pcs) for mark in earlier]) - blind)
    return np.column_stack([gap, np.full(2, weights.sum())])


def _regress(terms: np.ndarray, shortfalls: np.ndarray) -> np.ndarray:
    """The pull and gain for one score from `[routines, 2]`, shrunk towards the usual pull and no gain."""
    prior = _PRIOR_ROUTINES * np.diag([np.mean(terms[:, 0] ** 2) + 1e-6, 1])
    pull, gain = np.linalg.solve(terms.T @ terms + prior, terms.T @ shortfalls + prior @ (_PRIOR_PULL, 0))
    return np.array([np.clip(pull, 0, 1), gain])
