"""Reads a competition of strokes, and says which of its rows cannot be right."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from sidespin.interface.columns import (
    DATE_COLUMN,
    SPLIT_COLUMN,
    VIDEO_COLUMN,
    Column,
    Folder,
    Row,
    Rule,
    Sheet,
)
from sidespin.interface.samples import Labelled
from sidespin.sheets.reader import find_sheet, read_labels
from sidespin.sports.strokes import LabelSet
from sidespin.sports.strokes.mediaeval import read_layout
from sidespin.sports.strokes.spelling import UNLABELLED, canonical, mistakes
from sidespin_models.errors import InputError
from sidespin_models.interface import Json
from sidespin_models.media.info import MediaInfo
from sidespin_models.recipe import VIDEO
from sidespin_models.strokes.sample import StrokeCut, StrokeDetails, StrokeTargets, pose_problem

REVISION: int = 1
COLUMNS: Sequence[Column] = (
    VIDEO_COLUMN,
    Column("begin", "integer", "cut", aliases=("begin frame", "start frame")),
    Column("end", "integer", "cut", aliases=("end frame",)),
    Column("side", "choice", "cut", choices={"left": ("L",), "right": ("R",)}),
    Column("label", "text", "target", required=True, aliases=("class", "move", "stroke")),
    Column("player", "text", "detail", aliases=("player name", "athlete")),
    DATE_COLUMN,
    SPLIT_COLUMN,
)


def read(folder: Folder, labelled: bool) -> Sheet:
    layout = None if find_sheet(folder) else read_layout(folder, labelled)
    sheet = layout or read_labels(folder, COLUMNS, labelled)
    if not labelled:
        return sheet
    rows = [row for row in map(_respelt, sheet.rows) if row.values.get("label") != UNLABELLED]
    if not rows:
        raise InputError(f"No stroke in {folder.name} has a label. Label them, or name them with `predict`.")
    skipped = len(sheet.rows) - len(rows)
    return Sheet(rows, [*sheet.warnings, *([f"Unlabelled clips skipped: {skipped}."] if skipped else [])])


def _respelt(row: Row) -> Row:
    if "label" not in row.values:
        return row
    return replace(row, values=row.values | {"label": canonical(row.values["label"])})


def derive(values: Json) -> Json:
    given = [values[name] for name in ("begin", "end") if name in values]
    # With one of the two left out, the length is 0: the stroke would run to an end of a long video.
    return {"length": given[-1] - given[0]} if given else {}


def rules(settings: LabelSet) -> Sequence[Rule]:
    return [
        Rule("begin", "begin is {begin:g}, but frames are counted from 0. Correct it.", low=0),
        Rule("length", "give both begin and a later end, or neither.", low=1),
    ]


def check_against_media(cut: StrokeCut, media_info: Mapping[str, MediaInfo]) -> str | None:
    video = media_info["video"]
    if video.shape is not None:
        return "this is an array, not a video. Name the video; its .pose.npy is found beside it."
    problem, pose = cut.video_problem(video.frames), media_info.get("pose")
    return pose_problem(pose.shape or (), video.frames) if pose and not problem else problem


def kind(media_info: Mapping[str, MediaInfo]) -> str:
    return VIDEO


def review(
    samples: Iterable[Labelled[StrokeCut, StrokeTargets, StrokeDetails]], settings: LabelSet
) -> dict[int, str]:
    labels = [sample.targets.label for sample in samples]
    reasons = {
        label: f"'{label}' is not a valid label; the nearest is '{nearest}'. "
        "Correct it, or list every label that is meant in strokes.labels.classes."
        for label, nearest in mistakes(Counter(labels), settings.classes).items()
    }
    return {index: reasons[label] for index, label in enumerate(labels) if label in reasons}
