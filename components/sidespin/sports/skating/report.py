"""Shows skating scores: standings, and where in a routine the points came from."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from sidespin.interface.panels import Panel, Table
from sidespin.interface.samples import Predicted, grouped
from sidespin.sports.skating.metrics import ScoredRoutine, event_of
from sidespin_models.errors import InputError
from sidespin_models.skating.prediction import RoutinePrediction
from sidespin_models.skating.sample import RoutineCut, RoutineDetails, RoutineScores

PredictedRoutine: TypeAlias = Predicted[RoutineCut, RoutineDetails, RoutinePrediction]

COLUMNS = ("discipline", "segment", "place", "skater", "video", "start", "tes", "pcs", "deductions", "total")
MAX_TIMELINES = 100
"""More would make a picture too tall to open."""


def panels(challenger: Sequence[ScoredRoutine]) -> Sequence[Panel]:
    from sidespin.sports.skating import plots

    if not challenger:
        return []
    events = grouped(challenger, _event_name)
    ranked = {name: _both_places(event) for name, event in events.items()}
    return [
        Panel(
            "Predicted against true scores",
            "Each dot is a test routine. Above the line, the model was more generous than the judges.",
            plots.scatter(challenger),
        ),
        Panel(
            "Standings",
            "Places in each event, by TES + PCS less deductions. On the line, model and judges agree.",
            plots.standings(ranked),
            [_standings(name, event) for name, event in events.items()],
        ),
        Panel(
            "Timelines",
            "What each clip adds to the score, for the routines with the smallest, the median and the "
            "largest error. A dip is where the model takes points away, as for a fall.",
            plots.timelines(_typical(challenger)),
        ),
    ]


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
    header = ["Skater", "Place", "Predicted place", "Score", "Predicted score"]
    return Table(header, sorted(rows, key=lambda row: row[1]), name)


def _typical(scored: Sequence[ScoredRoutine]) -> list[tuple[str, RoutinePrediction, RoutineScores]]:
    errors = [abs(judged - predicted) for judged, predicted in zip(*_both_totals(scored), strict=True)]
    order = sorted(range(len(errors)), key=errors.__getitem__)
    chosen = [scored[index] for index in dict.fromkeys([order[0], order[len(order) // 2], order[-1]])]
    return [(f"{_name(one)}, {one.competition}", one.answer, one.targets) for one in chosen]


def table(predicted: Sequence[PredictedRoutine]) -> Table:
    rows = []
    for _, event in sorted(grouped(predicted, lambda one: event_of(one.details)).items()):
        totals = [_total(one.answer.scores, one.details) for one in event]
        for one, total, place in sorted(
            zip(event, totals, _places(totals), strict=True), key=lambda row: row[2]
        ):
            given = one.details.model_dump() | one.cut.model_dump() | one.answer.scores.model_dump()
            rows.append(given | {"video": one.video, "total": total, "place": place})
    return Table.of(COLUMNS, rows, "Predicted standings")


def export(predicted: Sequence[PredictedRoutine], path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg"):
        raise InputError(
            f"{path.name}: end the name in .png or .svg for timelines, or in .csv for standings."
        )
    if not 0 < len(predicted) <= MAX_TIMELINES:
        raise InputError(
            f"{path.name}: a picture holds 1 to {MAX_TIMELINES} timelines, not {len(predicted)}."
        )
    from sidespin.interface.plotting import save
    from sidespin.sports.skating import plots

    save(plots.timelines([(_name(routine), routine.answer, None) for routine in predicted]), path)
