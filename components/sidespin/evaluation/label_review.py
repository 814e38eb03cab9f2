"""Asks whether a competition's labels can be believed, given a model's answers and its record elsewhere."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from pydantic import BaseModel

from sidespin.evaluation.statistics import p_above_zero, robust_deviation
from sidespin.interface.samples import Scored
from sidespin.interface.sport import Explanation, Sport

MIN_RECORD = 2
"""Competitions. One alone might be the wrong one."""
MAX_RECORD = 12
_MIN_ROWS = 4
_SUSPECT_ROWS = 3
_SIGNIFICANCE = 0.05
_EXPLAINED = 1 / 3
"""The share of the loss that undoing a mistake must take away."""
_RAISED = 1.25
"""A mistake is looked for only in rows whose loss is this many times the usual."""


class Question(BaseModel, frozen=True):
    """A competition that breaks with the record."""

    competition: str
    loss: float
    usual_loss: float
    cause: str | None
    """None if no simple mistake explains it."""
    corrected_loss: float | None
    """With that mistake undone."""
    suspects: list[str]
    """The rows with the largest losses."""

    def finding(self) -> str:
        broken = f"its loss is {self.loss:.3g}, where {round(self.usual_loss, 3):.3g} is usual"
        corrected = round(self.corrected_loss or 0, 3)
        cause = (
            f"Likely cause: {self.cause}; with that undone, the loss is {corrected:.3g}."
            if self.cause
            else "No simple mistake explains it: the sheet may belong to other videos, or the event is "
            "unlike any that the model knows."
        )
        rows = ", ".join(self.suspects)
        return f"{self.competition} breaks with the record: {broken}. {cause} Most suspect: {rows}."


@dataclass(frozen=True)
class _Trial:
    """The losses of the rows that an explanation changes, as labelled and with the mistake undone."""

    cause: str
    before: np.ndarray
    after: np.ndarray

    @property
    def gain(self) -> float:
        return float((self.before - self.after).sum())

    @property
    def helps(self) -> bool:
        return len(self.before) >= _MIN_ROWS and self.gain >= _EXPLAINED * self.before.sum()


def review(sport: Sport, scored: Sequence[Scored], record: Sequence[Sequence[Scored]]) -> Question | None:
    """`record` holds answers on other competitions, oldest first, by models that had not learnt them."""
    metrics = sport.metrics
    scored = _judgeable(sport, scored)
    record = [each for other in record if (each := _judgeable(sport, other))][-MAX_RECORD:]
    if not scored or len(record) < MIN_RECORD:
        return None
    losses, usual = metrics.losses(scored), [metrics.losses(other) for other in record]
    usual_loss = float(np.median([each.mean() for each in usual]))

    trials = [_tried(sport, scored, one) for one in (*_shifts(scored), *metrics.explanations(scored, record))]
    helpful = [trial for trial in trials if trial.helps]
    proven = [
        trial
        for trial in helpful
        if trial.before.mean() > _RAISED * usual_loss
        and p_above_zero(trial.before - trial.after) < _SIGNIFICANCE / len(trials)
    ]
    tolerance = max(usual_loss, 3 * _chance_deviation(usual, len(scored)), blind_loss(sport, record) / 2)
    if not proven and losses.mean() <= usual_loss + tolerance:
        return None
    best = max(proven or helpful, key=lambda trial: trial.gain, default=None)
    worst = (scored[index] for index in np.argsort(-losses, kind="stable")[:_SUSPECT_ROWS])
    return Question(
        competition=scored[0].competition,
        loss=losses.mean(),
        usual_loss=usual_loss,
        cause=best.cause if best else None,
        corrected_loss=losses.mean() - best.gain / len(scored) if best else None,
        suspects=[f"{one.where} ({one.video})" for one in worst],
    )


def blind_loss(sport: Sport, record: Sequence[Sequence[Scored]]) -> float:
    """The loss without video. It is the scale on which a nearly perfect model's slips count as small."""
    scored = list(chain(*record))
    answers = sport.metrics.baseline(scored, scored)
    blind = [replace(one, answer=answer) for one, answer in zip(scored, answers, strict=True)]
    return float(sport.metrics.losses(blind).mean())


def _judgeable(sport: Sport, scored: Sequence[Scored]) -> list[Scored]:
    """In the sheet's order, without rows that the model could not have got right, such as a new class."""
    finite = np.isfinite(sport.metrics.losses(scored))
    kept = (
        one for one, ok in zip(scored, finite, strict=True) if ok and not sport.metrics.incomparable([one])
    )
    return sorted(kept, key=lambda one: re.sub(r"\d+", lambda number: number[0].zfill(9), one.where))


def _shifts(scored: Sequence[Scored]) -> Iterator[Explanation]:
    """The label that is pushed off one end of the sheet is taken to be the one that the other end lacks."""
    targets = [one.targets for one in scored]
    yield Explanation("the labels stand one row too low", [*targets[1:], targets[0]])
    yield Explanation("the labels stand one row too high", [targets[-1], *targets[:-1]])


def _tried(sport: Sport, scored: Sequence[Scored], explanation: Explanation) -> _Trial:
    pairs = zip(scored, explanation.targets, strict=True)
    changed = [(one, replace(one, targets=targets)) for one, targets in pairs if targets != one.targets]
    before, after = (sport.metrics.losses([pair[side] for pair in changed]) for side in (0, 1))
    return _Trial(explanation.cause, before, after)


def _chance_deviation(usual: Sequence[np.ndarray], size: int) -> float:
    """How much the mean loss of a competition of this size varies, by its nature or by its draw of rows."""
    between = robust_deviation([losses.mean() for losses in usual])
    return max(between, float(np.median([losses.std() for losses in usual])) / size**0.5)
