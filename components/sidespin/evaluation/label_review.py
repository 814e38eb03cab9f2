"""Asks whether a competition's labels can be believed, given a model's answers and its record elsewhere."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from pydantic import BaseModel

from sidespin.evaluation.statistics import p_above_zero, robust_deviation
from sidespin.interface.samples import Scored, grouped
from sidespin.interface.sport import Explanation, Sport

MIN_RECORD = 2
"""Competitions. One alone might be the wrong one."""
MAX_RECORD = 12
_MIN_ROWS = 4
_SUSPECT_ROWS = 3
_SIGNIFICANCE = 0.05
_PART_SIGNIFICANCE = 0.02
"""Shared among the trials on parts of a sheet, so that they take nothing from those on the whole."""
_TAIL = 0.75
"""A shift is also tried on this share of the rows at the end, on this share of those, and so on."""
_EXPLAINED = 1 / 3
"""The share of the loss that undoing a mistake must take away."""
_RAISED = 1.25
"""A mistake is looked for only in rows whose loss is this many times the usual."""


class Question(BaseModel, frozen=True):
    """A competition that breaks with the record."""

    competition: str
    part: str | None = None
    """Such as `from about labels.csv line 26 on`, if the losses are of some rows only."""
    loss: float
    usual_loss: float
    cause: str | None
    """None if no simple mistake explains it."""
    corrected_loss: float | None
    """With that mistake undone."""
    suspects: list[str]
    """The rows with the largest losses."""

    def finding(self) -> str:
        subject = f"the model's loss {self.part or 'there'}"
        broken = f"{subject} is {self.loss:.3g}, where {round(self.usual_loss, 3):.3g} is usual"
        corrected = round(self.corrected_loss or 0, 3)
        cause = (
            f"Likely cause: {self.cause}; with that undone, the loss is {corrected:.3g}."
            if self.cause
            else "No simple mistake explains it: the sheet may belong to other videos, or the event is "
            "unlike any that the model knows."
        )
        rows = ", ".join(self.suspects)
        return f"{self.competition} breaks with the track record: {broken}. {cause} Look first at {rows}."


@dataclass(frozen=True)
class _Trial:
    """The losses of the rows that an explanation changes, as labelled and with the mistake undone."""

    cause: str
    before: np.ndarray
    after: np.ndarray
    p_value: float | None
    """The sport's own, which takes the place of a test over the rows."""

    @property
    def gain(self) -> float:
        return float((self.before - self.after).sum())

    @property
    def helps(self) -> bool:
        enough = len(self.before) >= (_MIN_ROWS if self.p_value is None else 1)
        return enough and self.gain >= _EXPLAINED * self.before.sum()

    @property
    def chance(self) -> float:
        return p_above_zero(self.before - self.after) if self.p_value is None else self.p_value


@dataclass(frozen=True)
class _Part:
    """Rows that are judged together, with the mistakes tried on them."""

    name: str | None
    scored: Sequence[Scored]
    losses: np.ndarray
    usual_loss: float
    limit: float
    """A mean loss above this breaks with the record even if nothing explains it."""
    trials: list[_Trial]

    def proven(self, significance: float) -> list[_Trial]:
        return [
            trial
            for trial in self.trials
            if trial.helps and trial.before.mean() > _RAISED * self.usual_loss and trial.chance < significance
        ]

    def question(self, trials: Sequence[_Trial]) -> Question:
        best = max((trial for trial in trials if trial.helps), key=lambda trial: trial.gain, default=None)
        worst = (self.scored[index] for index in np.argsort(-self.losses, kind="stable")[:_SUSPECT_ROWS])
        return Question(
            competition=self.scored[0].competition,
            part=self.name,
            loss=self.losses.mean(),
            usual_loss=self.usual_loss,
            cause=best.cause if best else None,
            corrected_loss=self.losses.mean() - best.gain / len(self.scored) if best else None,
            suspects=[f"{one.where} ({one.video})" for one in worst],
        )


def review(sport: Sport, scored: Sequence[Scored], record: Sequence[Sequence[Scored]]) -> Question | None:
    """`record` holds answers on other competitions, oldest first, by models that had not learnt them."""
    scored = _judgeable(sport, scored)
    record = [each for other in record if (each := _judgeable(sport, other))][-MAX_RECORD:]
    if not scored or len(record) < MIN_RECORD:
        return None
    whole = _part(sport, None, scored, record)
    if proven := whole.proven(_SIGNIFICANCE / len(whole.trials)):
        return whole.question(proven)

    events = list(_events(sport, scored, record))
    parts = [*events, *(tail for part in (whole, *events) for tail in _tails(sport, part))]
    significance = _PART_SIGNIFICANCE / max(len(events) + sum(len(part.trials) for part in parts), 1)
    if explained := [(part, trial) for part in parts for trial in part.proven(significance)]:
        part, trial = max(explained, key=lambda pair: pair[1].gain)
        return part.question([trial])
    if whole.losses.mean() > whole.limit:
        return whole.question(whole.trials)
    broken = (event for event in events if p_above_zero(event.losses - event.limit) < significance)
    return next((event.question(event.trials) for event in broken), None)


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


def _part(
    sport: Sport, name: str | None, scored: Sequence[Scored], record: Sequence[Sequence[Scored]]
) -> _Part:
    metrics = sport.metrics
    usual = [metrics.losses(other) for other in record]
    usual_loss = float(np.median([each.mean() for each in usual]))
    tolerance = max(usual_loss, 3 * _chance_deviation(usual, len(scored)), blind_loss(sport, record) / 2)
    # The label that is pushed off one end of the sheet is taken to be the one that the other end lacks.
    shifts = _shifts(scored, first=scored[-1], last=scored[0])
    trials = [_tried(sport, scored, one) for one in (*shifts, *metrics.explanations(scored, record))]
    return _Part(name, scored, metrics.losses(scored), usual_loss, usual_loss + tolerance, trials)


def _events(sport: Sport, scored: Sequence[Scored], record: Sequence[Sequence[Scored]]) -> Iterator[_Part]:
    """Each is held against the same event in the record, if enough competitions there have it."""

    def slices(one: Scored) -> tuple[str, ...]:
        # All rows get one label, so that slices which follow from the label, as a stroke's type, part none.
        return tuple(sport.metrics.slices(replace(one, targets=scored[0].targets)).values())

    events = grouped(scored, slices)
    if len(events) == 1:
        return
    earlier = [grouped(other, slices) for other in record]
    for event, rows in events.items():
        if len(rows) >= _MIN_ROWS:
            alike = [other[event] for other in earlier if event in other]
            name = f"in the event of {rows[0].where}"
            yield _part(sport, name, rows, alike if len(alike) >= MIN_RECORD else record)


def _tails(sport: Sport, part: _Part) -> Iterator[_Part]:
    """A skipped or doubled row shifts only the labels below it."""
    size = len(part.scored)
    while (size := int(_TAIL * size)) > _MIN_ROWS:
        rows = part.scored[-size:]
        trials = [_tried(sport, rows, one) for one in _shifts(rows, first=rows[0], last=rows[-1])]
        name = f"from about {rows[0].where} on"
        yield replace(part, name=name, scored=rows, losses=part.losses[-size:], trials=trials)


def _shifts(scored: Sequence[Scored], first: Scored, last: Scored) -> Iterator[Explanation]:
    """Undoing a shift leaves the first or the last row without a label. It gets that of `first` or `last`."""
    targets = [one.targets for one in scored]
    yield Explanation("the labels stand one row too low", [*targets[1:], last.targets])
    yield Explanation("the labels stand one row too high", [first.targets, *targets[:-1]])


def _tried(sport: Sport, scored: Sequence[Scored], explanation: Explanation) -> _Trial:
    pairs = zip(scored, explanation.targets, strict=True)
    changed = [(one, replace(one, targets=targets)) for one, targets in pairs if targets != one.targets]
    before, after = (sport.metrics.losses([pair[side] for pair in changed]) for side in (0, 1))
    return _Trial(explanation.cause, before, after, explanation.p_value)


def _chance_deviation(usual: Sequence[np.ndarray], size: int) -> float:
    """How much the mean loss of a competition of this size varies, by its nature or by its draw of rows."""
    between = robust_deviation([losses.mean() for losses in usual])
    return max(between, float(np.median([losses.std() for losses in usual])) / size**0.5)
