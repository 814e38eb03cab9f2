"""Shows skating scores: standings, and where in a routine the points came from."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from sidespin.interface.panels import Panel, Table
from sidespin.interface.samples import Sample, Scored
from sidespin.interface.sport import Predicted
from sidespin.sports.skating.standings import event_of, places, total
from sidespin_models.errors import InputError
from sidespin_models.interface import Json

MAX_TIMELINES = 100
"""More would make a picture too tall to open."""


def panels(challenger: Scored) -> Sequence[Panel]:
    from sidespin.sports.skating import plots

    if not challenger:
        return []
    events = _events(challenger)
    ranked = {name: _places(event) for name, event in events.items()}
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


def _events(scored: Scored) -> dict[str, Scored]:
    indices: dict[str, list[int]] = {}
    for index, sample in enumerate(scored.samples):
        name = f"{sample.competition} {' '.join(event_of(sample.details)).strip()}".strip()
        indices.setdefault(name, []).append(index)
    return {name: scored.take(chosen) for name, chosen in indices.items()}


def _totals(event: Scored) -> tuple[list[float], list[float]]:
    """By the judges, and by the model."""
    pairs = zip(event.samples, event.answers, strict=True)
    judged = [total(sample.targets, sample.details) for sample in event.samples]
    return judged, [total(answer["scores"], sample.details) for sample, answer in pairs]


def _places(event: Scored) -> tuple[list[int], list[int]]:
    judged, predicted = _totals(event)
    return places(judged), places(predicted)


def _standings(name: str, event: Scored) -> Table:
    rows = zip(map(_name, event.samples), *_places(event), *_totals(event), strict=True)
    header = ["Skater", "Place", "Predicted place", "Score", "Predicted score"]
    return Table(header, sorted(rows, key=lambda row: row[1]), name)


def _name(routine: Sample | Predicted) -> str:
    return routine.details.get("skater", routine.video)


def _typical(scored: Scored) -> list[tuple[str, Json]]:
    errors = [abs(judged - predicted) for judged, predicted in zip(*_totals(scored), strict=True)]
    order = sorted(range(len(errors)), key=errors.__getitem__)
    chosen = scored.take(list(dict.fromkeys([order[0], order[len(order) // 2], order[-1]])))
    return [
        (f"{_name(sample)}, {sample.competition}", answer | {"judged": sample.targets})
        for sample, answer in zip(chosen.samples, chosen.answers, strict=True)
    ]


def table(predicted: Sequence[Predicted]) -> Table:
    def event(routine: Predicted) -> tuple[str, str]:
        return event_of(routine.details)

    rows: list[Json] = []
    for _, group in groupby(sorted(predicted, key=event), event):
        standings = [_row(routine) for routine in group]
        for row, place in zip(standings, places([row["total"] for row in standings]), strict=True):
            row["place"] = place
        rows += sorted(standings, key=lambda row: row["place"])
    names = (
        "discipline",
        "segment",
        "place",
        "skater",
        "video",
        "start",
        "tes",
        "pcs",
        "deductions",
        "total",
    )
    header = [name for name in names if any(name in row for row in rows)]
    return Table(header, [[row.get(name) for name in header] for row in rows], "Predicted standings")


def _row(routine: Predicted) -> Json:
    scores = routine.answer["scores"]
    return (
        routine.details
        | routine.cut
        | scores
        | {"video": routine.video, "total": total(scores, routine.details)}
    )


def export(predicted: Sequence[Predicted], path: Path) -> None:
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

    save(plots.timelines([(_name(routine), routine.answer) for routine in predicted]), path)
