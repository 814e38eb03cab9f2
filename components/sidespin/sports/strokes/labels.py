"""Reads a competition of strokes, and says which of its rows cannot be right."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from sidespin.interface.columns import (
    DATE_COLUMN,
    SIDES,
    SPLIT_COLUMN,
    VIDEO_COLUMN,
    Column,
    Folder,
    Inspect,
    Row,
    Rule,
    Sheet,
)
from sidespin.interface.samples import Labelled, grouped
from sidespin.sheets.mediaeval import UNLABELLED
from sidespin.sheets.reader import find_sheet, read_labels
from sidespin.sports.strokes import LabelSet, times
from sidespin.sports.strokes.mediaeval import read_layout
from sidespin.sports.strokes.spelling import canonical, mistakes
from sidespin_models.errors import InputError
from sidespin_models.interface import Json
from sidespin_models.media.info import MediaInfo
from sidespin_models.recipe import VIDEO
from sidespin_models.strokes.sample import StrokeCut, StrokeDetails, StrokeTargets, pose_problem

REVISION: int = 2
COLUMNS: Sequence[Column] = (
    VIDEO_COLUMN,
    Column("begin", "position", "cut"),
    Column("end", "position", "cut", fallbacks=("stop",)),
    Column("side", "choice", "cut", choices=SIDES),
    *times.COLUMNS,
    Column(
        "label", "text", "target", required=True, aliases=("class", "move", "stroke"),
        fallbacks=("behavior", "behaviour", "annotation", "stroke type", "shot", "shot type", "action"),
    ),
    Column("player", "text", "detail", aliases=("player name", "athlete")),
    DATE_COLUMN,
    SPLIT_COLUMN,
)  # fmt: skip


def read(folder: Folder, labelled: bool) -> Sheet:
    layout = None if find_sheet(folder) else read_layout(folder, labelled)
    sheet = layout or read_labels(folder, COLUMNS, labelled)
    if not labelled:
        return sheet
    rows = [row for row in map(_respelt, sheet.rows) if row.values.get("label") != UNLABELLED]
    if not rows:
        raise InputError(f"No stroke in {folder.name} has a label. Label them, or name them with `predict`.")
    skipped = len(sheet.rows) - len(rows)
    warnings = [*sheet.warnings, *([f"Unlabelled clips skipped: {skipped}."] if skipped else [])]
    return replace(sheet, rows=rows, warnings=warnings)


def place(sheet: Sheet, inspect: Inspect) -> Sheet:
    return times.place(sheet, inspect)


def _respelt(row: Row) -> Row:
    if "label" not in row.values:
        return row
    label, problem = canonical(row.values["label"]), row.problem
    if re.match(r"""[\[{]\s*["'\[{]|[\[{].*[\]}]$""", label):
        problem = "label holds JSON, not a class. Write the class alone, with a row for each stroke."
    return replace(row, values=row.values | {"label": label}, problem=problem)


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
    return pose_problem(pose, video.frames, video.size) if pose and not problem else problem


def kind(media_info: Mapping[str, MediaInfo]) -> str:
    return VIDEO


def review(
    samples: Iterable[Labelled[StrokeCut, StrokeTargets, StrokeDetails]], settings: LabelSet
) -> dict[int, str]:
    rows = list(samples)
    counts = Counter(sample.targets.label for sample in rows)
    wrong = mistakes(counts, settings.classes)
    remedy = "list every label that is meant in strokes.labels.classes."
    reasons = {}
    for competition, indices in grouped(range(len(rows)), lambda index: rows[index].competition).items():
        labels = {index: rows[index].targets.label for index in indices}
        own = Counter(labels.values())
        refused = [index for index in indices if labels[index] in wrong]
        # Labels that are sound by themselves, and wrong only beside the other competitions', are no typos.
        foreign = settings.classes is None and 2 * len(refused) > len(indices) and not mistakes(own, None)
        for index in refused:
            reasons[index] = (
                f"there are two label vocabularies: {competition} has {_examples(own)}, and the other "
                f"competitions {_examples(counts - own)}. Relabel one of them, or {remedy}"
                if foreign
                else f"'{labels[index]}' is not a valid label; the nearest is '{wrong[labels[index]]}'. "
                f"Correct it, or {remedy}"
            )
    return reasons


def _examples(counts: Counter[str]) -> str:
    return " and ".join(f"'{label}'" for label, _ in counts.most_common(2))


def review_files(
    samples: Sequence[Labelled], media_info: Sequence[Mapping[str, MediaInfo]]
) -> dict[int, str]:
    """A stroke's files are judged by themselves."""
    return {}
