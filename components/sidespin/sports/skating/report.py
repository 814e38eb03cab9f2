"""Shows skating scores: standings, and where in a routine the points came from."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from sidespin.interface.exports import check_picture
from sidespin.interface.panels import Panel, Table
from sidespin.interface.samples import REMARK_COLUMNS, Predicted, grouped
from sidespin.interface.summary import AnswerSummary, AnswerTimeline, KeyFigure
from sidespin.sports.skating.metrics import ScoredRoutine, event_of
from sidespin_models.interface import Json
from sidespin_models.skating.prediction import RoutinePrediction
from sidespin_models.skating.sample import RoutineCut, RoutineDetails, RoutineScores

PredictedRoutine: TypeAlias = Predicted[RoutineCut, RoutineScores, RoutineDetails, RoutinePrediction]

COLUMNS = ("discipline", "segment", "place", "skater", "video", "start", "tes", "pcs", "deductions", "total")
TOTAL_INTERVAL = ("total_low", "total_high")
PART_INTERVALS = ("tes_low", "tes_high", "pcs_low", "pcs_high")
BLIND_COLUMNS = ("blind_total", "earlier_marks")
MARK_COLUMNS = ("judged_tes", "judged_pcs", "total_error")
SCORE_NAMES = {"total": "Total", "tes": "Technical (TES)", "pcs": "Components (PCS)"}
FORMATS: Mapping[str, str] = {".csv": "standings", ".png": "timelines", ".svg": "timelines"}


def panels(challenger: Sequence[ScoredRoutine]) -> Sequence[Panel]:
    from sidespin.sports.skating import plots

    if not challenger:
        return []
    events = grouped(challenger, _event_name)
    ranked = {name: _both_places(event) for name, event in events.items()}
    return [
        *_forecast_panel(challenger),
        Panel(
            "The model's scores against the judges'",
            "Each dot is a test routine. Above the line, the model was more generous than the judges.",
            plots.scatter(challenger),
        ),
        Panel(
            "Bias by score",
            "How many points the model gives above the judges, for the weakest, the middle and the strongest "
            "third of the routines. An unsure model is too high on weak routines and too low on strong ones.",
            tables=[_bands(challenger)],
        ),
        Panel(
            "Standings",
            "Places in each event, by TES + PCS less deductions. On the line, model and judges agree.",
            plots.standings(ranked),
            [_standings(name, event) for name, event in events.items()],
        ),
        Panel(
            "Timelines",
            "What each clip adds to the score, for the routines with the closest, a typical and the "
            "furthest total. It shows how the model adds up its score, not the elements that were skated.",
            [plots.timeline(routine) for routine in _typical(challenger)],
        ),
    ]


def _forecast_panel(scored: Sequence[ScoredRoutine]) -> list[Panel]:
    """An approver must know that this model looks at who skates."""
    if not any(one.answer.blind_scores for one in scored):
        return []
    errors = [
        [
            abs(_total(scores, one.details) - _total(one.targets, one.details))
            for scores in (one.answer.scores, one.answer.blind_scores or one.answer.scores)
        ]
        for one in scored
    ]
    rows = list(zip(("Forecast", "Blind score"), np.mean(errors, axis=0).tolist(), strict=True))
    known = sum(bool(one.answer.earlier_marks) for one in scored)
    caption = (
        "This model also uses each skater's earlier marks, so its scores on this page are forecasts. "
        f"{known} of the {len(scored)} test routines had such marks. The blind score leaves them out."
    )
    return [
        Panel("Forecast and blind score", caption, tables=[Table(["Score", "Mean error of the total"], rows)])
    ]


def _bands(scored: Sequence[ScoredRoutine]) -> Table:
    totals = sorted(
        (one.targets.tes + one.targets.pcs, one.answer.scores.tes + one.answer.scores.pcs) for one in scored
    )
    rows = []
    for band in np.array_split(np.array(totals), min(3, len(totals))):
        judged, predicted = band.mean(axis=0).tolist()
        span = f"{band[0, 0]:.1f} to {band[-1, 0]:.1f}"
        rows.append((span, len(band), judged, predicted, f"{predicted - judged:+.2f}"))
    return Table(["Judges' TES + PCS", "Routines", "Judges' mean", "Model's mean", "Bias"], rows)


def _event_name(routine: ScoredRoutine) -> str:
    return " ".join(filter(None, (routine.competition, *event_of(routine.details))))


def _name(routine: ScoredRoutine | PredictedRoutine) -> str:
    return routine.details.skater or routine.video


def _total(scores: RoutineScores, details: RoutineDetails) -> float:
    """Deductions are a referee's count, not a prediction: they apply wherever the sheet has them."""
    return scores.tes + scores.pcs - abs(details.deductions or 0)


def _places(totals: Sequence[float]) -> list[int]:
    """1 for the highest. Totals that are equal to the hundredth share a place."""
    rounded = [round(value, 2) for value in totals]
    descending = sorted(rounded, reverse=True)
    return [descending.index(value) + 1 for value in rounded]


def _both_totals(event: Sequence[ScoredRoutine]) -> tuple[list[float], list[float]]:
    """By the judges, and by the model."""
    judged = [_total(one.targets, one.details) for one in event]
    return judged, [_total(one.answer.scores, one.details) for one in event]


def _both_places(event: Sequence[ScoredRoutine]) -> tuple[list[int], list[int]]:
    judged, predicted = _both_totals(event)
    return _places(judged), _places(predicted)


def _standings(name: str, event: Sequence[ScoredRoutine]) -> Table:
    rows = zip(map(_name, event), *_both_places(event), *_both_totals(event), strict=True)
    header = ["Skater", "Judges' place", "Model's place", "Judges' score", "Model's score"]
    return Table(header, sorted(rows, key=lambda row: row[1]), name)


def _typical(scored: Sequence[ScoredRoutine]) -> list[tuple[str, RoutinePrediction, RoutineScores]]:
    errors = [abs(judged - predicted) for judged, predicted in zip(*_both_totals(scored), strict=True)]
    order = sorted(range(len(errors)), key=errors.__getitem__)
    chosen = [scored[index] for index in dict.fromkeys([order[0], order[len(order) // 2], order[-1]])]
    return [(f"{_name(one)}, {one.competition}", one.answer, one.targets) for one in chosen]


def table(predicted: Sequence[PredictedRoutine], brief: bool = False) -> Table:
    """Routines without an answer come last in their event, with no place."""
    rows = []
    for _, event in sorted(grouped(predicted, lambda one: event_of(one.details)).items()):
        answered = [_row(one) for one in event if one.answer]
        for row, place in zip(answered, _places([row["total"] for row in answered]), strict=True):
            row["place"] = place
        rows += sorted(answered, key=lambda row: row["place"]) + [
            _row(one) for one in event if not one.answer
        ]
    rest = MARK_COLUMNS if brief else (*PART_INTERVALS, *MARK_COLUMNS, *REMARK_COLUMNS)
    return Table.of((*COLUMNS, *TOTAL_INTERVAL, *BLIND_COLUMNS, *rest), rows, "Predicted standings")


def _row(one: PredictedRoutine) -> Json:
    row = one.details.model_dump() | one.cut.model_dump() | one.remarks()
    row |= {"video": one.video, "place": None, "tes": None, "pcs": None, "total": None}
    if one.marks:
        row |= {"judged_tes": one.marks.tes, "judged_pcs": one.marks.pcs}
    if not one.answer:
        return row
    scores, intervals = one.answer.scores, one.answer.intervals
    row |= {"tes": scores.tes, "pcs": scores.pcs, "total": _total(scores, one.details)}
    if blind := one.answer.blind_scores:
        row |= zip(BLIND_COLUMNS, (_total(blind, one.details), one.answer.earlier_marks), strict=True)
    if one.marks:
        row["total_error"] = row["total"] - _total(one.marks, one.details)
    if intervals:
        row |= zip(PART_INTERVALS, (*intervals.tes, *intervals.pcs), strict=True)
        deductions = abs(one.details.deductions or 0)
        row |= zip(TOTAL_INTERVAL, (end - deductions for end in intervals.total), strict=True)
    return row


def summary(predicted: PredictedRoutine) -> AnswerSummary:
    assert predicted.answer
    row, figures = _row(predicted), []
    for score, name in SCORE_NAMES.items():
        low, high = row.get(f"{score}_low"), row.get(f"{score}_high")
        interval = "" if low is None else f"80% interval: {low:.1f} to {high:.1f}"
        figures.append(KeyFigure(name, f"{row[score]:.1f}", interval))
    if marks := row.get("earlier_marks"):
        note = (
            f"The other figures also use {marks} earlier {'mark' if marks == 1 else 'marks'} of this skater."
        )
        figures.append(KeyFigure("Blind total", f"{row['blind_total']:.1f}", note))
    if predicted.answer.intervals:
        caption = "For about 8 routines in 10, the judges' score lies within the interval."
    else:
        caption = "This version gives no intervals. The judges' scores may differ by several points."
    return AnswerSummary(figures, caption, timeline=_timeline(predicted.answer))


def _timeline(answer: RoutinePrediction) -> AnswerTimeline | None:
    if len(clips := answer.timeline) < 2:
        return None
    return AnswerTimeline(
        "The points that each clip adds. It shows how the model adds up its score, not the elements.",
        "clip" if clips[0].start is None else "seconds",
        [clip.clip if clip.start is None else clip.start for clip in clips],
        {"TES": [clip.tes for clip in clips], "PCS": [clip.pcs for clip in clips]},
    )


def check_export(asked: Sequence[PredictedRoutine], path: Path) -> None:
    check_picture(path, len(asked))


def export(answered: Sequence[PredictedRoutine], path: Path) -> None:
    from sidespin.interface.plotting import save
    from sidespin.sports.skating import plots

    save(plots.timelines([(_name(one), one.answer, None) for one in answered if one.answer]), path)
