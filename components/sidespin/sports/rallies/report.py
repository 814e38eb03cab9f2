"""Shows found strokes: as a list that can be corrected, as counts, and beside the labels."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from sidespin.interface.exports import check_one_file, check_picture, file_for_each
from sidespin.interface.panels import FORMULA_STARTS, Panel, Table
from sidespin.interface.samples import REMARK_COLUMNS, Predicted, grouped
from sidespin.interface.summary import AnswerSummary, KeyFigure
from sidespin.sports.rallies import exports
from sidespin.sports.rallies.listing import clock, counted, doubts, names_by_side
from sidespin.sports.rallies.metrics import Matches, ScoredVideo, compute, losses
from sidespin_models.interface import Json
from sidespin_models.rallies.matching import TOLERANCE
from sidespin_models.rallies.prediction import RallyPrediction
from sidespin_models.rallies.sample import RallyCut, RallyDetails, RallyTargets

PredictedVideo: TypeAlias = Predicted[RallyCut, RallyTargets, RallyDetails, RallyPrediction]

FORMATS: Mapping[str, str] = {
    ".csv": "a sheet",
    ".html": "a page that plays each stroke",
    ".vtt": "subtitles",
    ".png": "a timeline",
    ".svg": "a timeline",
    ".xml": "MediaEval's format",
}
COLUMNS = ("video", "rally", "time", "side", "confidence", "label", "label_confidence", "check")
NOT_ANALYSED = "not analysed"
"""Stands for the time of a video with an error. An empty time would label it as having no stroke."""


def panels(challenger: Sequence[ScoredVideo]) -> Sequence[Panel]:
    from sidespin.sports.rallies import plots

    if not challenger:
        return []
    order = np.argsort(losses(challenger), kind="stable")
    typical = [challenger[index] for index in dict.fromkeys([order[0], order[len(order) // 2], order[-1]])]
    return [
        Panel(
            "Found, missed and false",
            f"A stroke is found if the model puts one within {TOLERANCE} s of its label. Any other that the "
            "model gives is false.",
            tables=[_by_competition(challenger)],
        ),
        Panel(
            "Timing and confidence",
            "The first plot counts labelled strokes by how far off the model's nearest one is; those in the "
            "shaded band are found. In the second, a useful confidence puts false strokes to the left.",
            [plots.timing(challenger), plots.confidence(Matches.of(*challenger))],
        ),
        Panel(
            "Timelines",
            "The first strokes of the best video, a typical one and the worst.",
            [plots.against_labels(video) for video in typical],
        ),
    ]


def _by_competition(scored: Sequence[ScoredVideo]) -> Table:
    rows = []
    for name, videos in grouped(scored, lambda video: video.competition).items():
        matches, right = Matches.of(*videos), compute(videos).get("side_accuracy")
        counts = matches.labelled, len(matches.hits), len(matches.missed), len(matches.false)
        rows.append((name, *counts, matches.f1, None if right is None else f"{right:.0%}"))
    return Table(["Competition", "Strokes", "Found", "Missed", "False", "F1", "Right player"], rows)


def table(predicted: Sequence[PredictedVideo], brief: bool = False) -> Table:
    """In full, it is a label sheet for this sport and for strokes, once it lies beside the videos."""
    rows: list[Json] = []
    for one, name in zip(predicted, _names(predicted), strict=True):
        # The mark that keeps a spreadsheet from running such a name would also change it.
        marked = not brief and name.lstrip().startswith(FORMULA_STARTS)
        video: Json = {} if brief and len(predicted) == 1 else {"video": f"./{name}" if marked else name}
        video |= one.details.model_dump(include={"date"}) | one.remarks()
        strokes = one.answer.strokes if one.answer else []
        for stroke, doubt in zip(strokes, doubts(strokes), strict=True):
            time = clock(stroke.time, 2) if brief else stroke.time
            rows.append(video | stroke.model_dump(exclude_none=True) | {"time": time, "check": doubt})
        if not strokes and not brief:
            rows.append(video | {"time": None if one.answer else NOT_ANALYSED})
    columns = COLUMNS if brief else (*COLUMNS, "date", *REMARK_COLUMNS)
    header = [name for name in columns if any(name in row for row in rows) or (not brief and name in COLUMNS)]
    return Table(header, [[row.get(name) for name in header] for row in rows], "Strokes", _counts(predicted))


def _names(predicted: Sequence[PredictedVideo]) -> list[str]:
    """From the folder that holds all that was asked for, so that two matches' `game-1.mp4` stay apart."""
    homes = [os.path.normpath(_home(one.path, one.video)) for one in predicted if one.path]
    folder = os.path.commonpath(homes) if homes else ""
    return [os.path.relpath(one.path, folder) if one.path else one.video for one in predicted]


def _home(path: Path, video: str) -> Path:
    """The competition's folder, or the folder of a file that was named by itself."""
    return path.absolute().parents[0 if path == Path(video) else len(Path(video).parts) - 1]


def _counts(predicted: Sequence[PredictedVideo]) -> Table:
    rows = []
    for one, name in zip(predicted, _names(predicted), strict=True):
        if answer := one.answer:
            sides = Counter[str](stroke.side for stroke in answer.strokes)
            longest = max(map(len, answer.rallies), default=0)
            rows.append(
                {"video": name, "length": clock(answer.seconds), "rallies": len(answer.rallies)}
                | {"longest": longest, "strokes": len(answer.strokes), **sides}
            )
    columns = ("video", "length", "rallies", "longest", "strokes", "left", "right", "near", "far")
    return Table.of(columns, rows, "Strokes by each player")


def summary(predicted: PredictedVideo) -> AnswerSummary:
    answer = predicted.answer
    assert answer
    detail = f"in {counted(len(answer.rallies), 'rally', 'rallies')} and {clock(answer.seconds)} of video"
    figures = [KeyFigure("Strokes", str(len(answer.strokes)), detail)]
    for side, names in names_by_side(answer.strokes).items():
        figures.append(KeyFigure(f"{side.capitalize()} player", str(names.total())))
    caption = "Players are told apart by their side of the picture, so they swap when they change ends."
    if not answer.strokes:
        caption = "No play was found in this video."
    rows = [
        {"Rally": one.rally, "Time": clock(one.time, 2), "Player": one.side, "Sure": f"{one.confidence:.0%}"}
        | ({"Stroke": one.label} if one.label else {})
        for one in answer.strokes
    ]
    listing = Table.of(("Rally", "Time", "Player", "Sure", "Stroke"), rows, "Stroke by stroke")
    return AnswerSummary(figures, caption, table=listing)


def check_export(asked: Sequence[PredictedVideo], path: Path) -> None:
    if path.suffix.lower() in (".vtt", ".xml"):
        file_for_each([str(one.path) for one in asked], path)
    elif path.suffix.lower() == ".html":
        check_one_file(path)
    else:
        check_picture(path, len(asked))


def export(answered: Sequence[PredictedVideo], path: Path) -> None:
    suffix = path.suffix.lower()
    videos = [
        exports.AnalysedVideo(name, one.path or Path(one.video), one.answer)
        for one, name in zip(answered, _names(answered), strict=True)
        if one.answer
    ]
    if suffix == ".html":
        exports.write_page(videos, answered[0].version, path)
    elif suffix in (".vtt", ".xml"):
        files = file_for_each([str(video.path) for video in videos], path)
        for video in videos:
            file = files[str(video.path)]
            file.parent.mkdir(exist_ok=True)
            (exports.write_subtitles if suffix == ".vtt" else exports.write_detections)(video, file)
    else:
        from sidespin.interface.plotting import save
        from sidespin.sports.rallies import plots

        save(plots.timelines([(video.name, video.answer) for video in videos]), path)
