"""How the live weights did on each competition before it was trained on, and what is alarming in that."""

import datetime
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from sidespin.evaluation.label_review import MAX_RECORD, MIN_RECORD, Question, blind_loss, review
from sidespin.interface.panels import Table
from sidespin.interface.samples import Scored
from sidespin.interface.sport import Sport
from sidespin_models.interface import Json

_RUN = 4
"""This many competitions in a row must err to one side."""
_NOTABLE_BIAS = 0.2
"""As a share of the loss without video."""
_DRIFTED = 1.5
"""Times the usual drift."""


@dataclass(frozen=True)
class AnsweredCompetition:
    """A version's answers on a competition that it had not learnt, beside the labels as they are now."""

    name: str
    date: datetime.date
    version: int
    live: bool
    """False for the measured fit on its test set, which stands in until there is a record."""
    scored: list[Scored]
    drift: float | None


class CompetitionRecord(BaseModel, frozen=True, ser_json_inf_nan="constants"):
    """One row of `monitor`."""

    competition: str
    date: datetime.date
    version: int
    samples: int
    loss: float
    bias: float
    ranking: float | None
    coverage: float | None
    drift: float | None
    metrics: dict[str, float]
    alerts: list[str]


@dataclass(frozen=True)
class ReviewedCompetition:
    answered: AnsweredCompetition
    record: list[AnsweredCompetition]
    """The other competitions that it was held against."""
    question: Question | None


def reviewed(
    sport: Sport, history: Sequence[AnsweredCompetition], approved: Container[str]
) -> Iterator[ReviewedCompetition]:
    """Hold each live competition against those answered before it.

    A questioned one does not become part of the record, unless its labels have been approved. Nor do a few
    rows that came later take the place of their competition.
    """
    believed: dict[str, AnsweredCompetition] = {}
    for one in history:
        question = None
        if one.live:
            record = [other for other in believed.values() if other.name != one.name][-MAX_RECORD:]
            question = review(sport, one.scored, [other.scored for other in record])
            yield ReviewedCompetition(one, record, question)
        as_large = len(one.scored) >= len(believed.get(one.name, one).scored)
        if as_large and (not question or one.name in approved):
            believed[one.name] = one


def track_record(
    sport: Sport, history: Sequence[AnsweredCompetition], approved: Container[str]
) -> list[CompetitionRecord]:
    """`history` is in the order of answering, and so is the result."""
    metrics, rows = sport.metrics, []
    for each in reviewed(sport, history, approved):
        one = each.answered
        alerts = (each.question and each.question.finding(), _one_sided(sport, each), _drifted(each))
        rows.append(
            CompetitionRecord(
                competition=one.name,
                date=one.date,
                version=one.version,
                samples=len(one.scored),
                loss=metrics.losses(one.scored).mean(),
                bias=metrics.errors(one.scored).mean(),
                ranking=metrics.ranking(one.scored),
                coverage=metrics.coverage(one.scored),
                drift=one.drift,
                metrics=metrics.compute(one.scored),
                alerts=[alert for alert in alerts if alert],
            )
        )
    return rows


def track_table(sport: Sport, rows: Sequence[CompetitionRecord]) -> Table:
    columns = {"competition": "Competition", "date": "Date", "version": "Version"}
    columns |= {"samples": f"{sport.noun.capitalize()}s"}
    columns |= {
        name: name.capitalize() for name in ("loss", "bias", "ranking", "coverage", "drift", "alerts")
    }
    dumps: list[Json] = [row.model_dump(mode="json") | {"alerts": len(row.alerts)} for row in rows]
    return Table(list(columns.values()), [[dump[name] for name in columns] for dump in dumps])


def _one_sided(sport: Sport, latest: ReviewedCompetition) -> str | None:
    run = [*(other for other in latest.record if other.live), latest.answered][-_RUN:]
    if len(run) < _RUN:
        return None
    errors = [sport.metrics.errors(one.scored) for one in run]
    bias = float(np.median([each.mean() for each in errors]))
    beyond_chance = all(np.sign(bias) * each.mean() > each.std() / len(each) ** 0.5 for each in errors)
    if not beyond_chance or abs(bias) < _NOTABLE_BIAS * blind_loss(sport, [one.scored for one in run]):
        return None
    return (
        f"From {run[0].name} to {run[-1].name}, {_RUN} competitions in a row have erred to one side, with "
        f"a typical bias of {bias:+.3g}. A version that has learnt from them should mend that."
    )


def _drifted(latest: ReviewedCompetition) -> str | None:
    one, earlier = latest.answered, [other.drift for other in latest.record if other.drift is not None]
    if one.drift is None or len(earlier) < MIN_RECORD:
        return None
    usual = float(np.median(earlier))
    # New footage is expected to lie about 1 from the training data, however near the last few happened to.
    if one.drift <= _DRIFTED * max(usual, 1):
        return None
    return (
        f"The input of {one.name} has drifted: it looks unlike the training data, with a drift of "
        f"{one.drift:.3g} where {usual:.3g} is usual. Look for other cameras, another hall or "
        "features from another encoder."
    )
