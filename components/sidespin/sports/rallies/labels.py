"""Reads a sheet with a row for each stroke, and makes one sample of each video.

A video teaches the model that there is no stroke wherever none is listed. So a bad row costs its whole video.
"""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from pathlib import PureWindowsPath

from sidespin.interface.columns import (
    CONTACT_FRAMES,
    CONTACT_TIMES,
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
from sidespin.sheets.grid import squash
from sidespin.sheets.mediaeval import UNLABELLED, read_listing
from sidespin.sheets.paths import fold
from sidespin.sheets.reader import find_sheet, read_labels
from sidespin_models.errors import InputError
from sidespin_models.interface import Json
from sidespin_models.media.info import MediaInfo
from sidespin_models.rallies.matching import TOLERANCE
from sidespin_models.rallies.sample import LabelledStroke, RallyCut
from sidespin_models.recipe import VIDEO, Section
from sidespin_models.strokes.taxonomy import NEGATIVE

REVISION: int = 1
_SHEET_COLUMNS = (
    VIDEO_COLUMN,
    Column("time", "time", "target", aliases=("contact time",), fallbacks=(*CONTACT_TIMES, "time (mm:ss)")),
    Column("time_ms", "number", "target"),
    Column("contact_frame", "integer", "target", fallbacks=CONTACT_FRAMES),
    Column("side", "choice", "target", choices=SIDES),
    Column("label", "text", "target", aliases=("class", "move"), fallbacks=("stroke type", "shot type")),
    Column("player", "text", "detail", aliases=("player name", "athlete")),
    DATE_COLUMN,
    SPLIT_COLUMN,
)
COLUMNS: Sequence[Column] = (*_SHEET_COLUMNS, Column("start", "time", "cut"), Column("end", "time", "cut"))
"""A request may ask for a part of a video. A sheet always labels all of it."""

_MOMENTS = ("time", "time_ms", "contact_frame")
_OF_A_STROKE = (*_MOMENTS, "side", "label", "player")
_SHORTEST_GAP = 0.1
"""Seconds. Even volleys at the net are further apart."""
_SIMILAR_NAME = 0.7
_MANY_STROKES = 8


def read(folder: Folder, labelled: bool) -> Sheet:
    sheet = None if find_sheet(folder) else _mediaeval(folder, labelled)
    sheet = sheet or read_labels(folder, _SHEET_COLUMNS, labelled)
    if labelled and set(_MOMENTS).isdisjoint(sheet.columns):
        unused = f" These columns were not understood: {', '.join(sheet.unused)}." if sheet.unused else ""
        raise InputError(
            f"{find_sheet(folder)} of {folder.name} has no column 'time'. Give each stroke a row, with the "
            f"moment of contact in seconds or as mm:ss.{unused}"
        )
    doubts = _incomplete(sheet.rows, set(folder.files)) if labelled else {}
    videos = grouped(sheet.rows, lambda row: row.values.get("video", ""))
    joined = [_joined(rows, labelled, doubts.get(video)) for video, rows in videos.items()]
    return replace(sheet, rows=joined, warnings=[*sheet.warnings, *_coarse_times(sheet.rows)])


def _mediaeval(folder: Folder, labelled: bool) -> Sheet | None:
    """MediaEval's detection task. Without labels, any folder of videos will do."""
    listing = read_listing(folder, "detection")
    if not labelled:
        return Sheet([Row(video, {"video": video}) for video in listing.videos]) if listing.videos else None
    rows = [_at_its_middle(row) for row in listing.rows if "begin" in row.values]
    if listing.warnings and not rows:
        raise InputError(f"{folder.name} has no labels. {listing.warnings[0]}")
    return Sheet(rows, listing.warnings, columns=["contact_frame"]) if rows else None


def _at_its_middle(action: Row) -> Row:
    values = dict(action.values)
    begin, end = values.pop("begin"), values.pop("end")
    if values["label"] == UNLABELLED:
        del values["label"]
    problem = None if 0 <= begin < end else "give a begin from 0 and a later end."
    return Row(action.where, values | {"contact_frame": (begin + end) / 2}, action.problem or problem)


def _joined(rows: Sequence[Row], labelled: bool, doubt: str | None) -> Row:
    """One video's rows as one. Until it is placed, each of its `strokes` has the values of its row."""
    values: Json = {}
    for name in ("video", "date", "split"):
        values |= next(({name: row.values[name]} for row in rows if name in row.values), {})
    if players := sorted({row.values["player"] for row in rows if "player" in row.values}):
        values["player"] = " and ".join(players)
    if labelled:
        strokes = (row.values for row in rows if _has_moment(row) and not _is_negative(row))
        own = [{name: stroke[name] for name in _OF_A_STROKE if name in stroke} for stroke in strokes]
        values["strokes"] = sorted(own, key=str)  # The order of the rows means nothing.
    for row in rows:
        if problem := row.problem or (labelled and _problem_among(row, rows, values)):
            rest = f" Until then, all {len(rows)} rows of this video are left out." if len(rows) > 1 else ""
            return Row(row.where, values, problem + rest)
    return Row(rows[0].where, values, doubt)


def _has_moment(row: Row) -> bool:
    return not row.values.keys().isdisjoint(_MOMENTS)


def _is_negative(row: Row) -> bool:
    """The stroke model's word for a movement that is no stroke."""
    return squash(row.values.get("label", "")) == squash(NEGATIVE)


def _problem_among(row: Row, rows: Sequence[Row], video: Json) -> str | None:
    if row.values.get("split", video.get("split")) != video.get("split"):
        return "the rows of one video name different splits, but a video is kept whole. Give them one."
    if _has_moment(row) or _is_negative(row):
        return None
    if len(rows) > 1 or row.values.keys() & {"side", "label"}:
        return (
            "time is empty. Fill it in. Only a video with no stroke is one row with no time, side or label."
        )
    return None


def _incomplete(rows: Sequence[Row], files: set[str]) -> dict[str, str]:
    """Reasons, by video, against those that may have lost a stroke to a row that names no file."""
    runs = [list(run) for _, run in groupby(rows, lambda row: row.values.get("video", ""))]
    uses = Counter(row.values.get("video", "") for row in rows)
    listed = [video for video in uses if video in files]
    doubts = {}
    for index, run in enumerate(runs):
        typed = run[0].values.get("video", "")
        if typed in files or not any(row.values.keys() - {"video"} for row in run):
            continue
        suspects = list(_continued(runs[max(index - 1, 0) : index], run, runs[index + 1 : index + 2]))
        # Anywhere else, several rows whose name differs only in its number are those of a missing video.
        nearest = _similar(typed, listed)[:1]
        suspects += [one for one in nearest if uses[typed] == 1 or _unnumbered(one) != _unnumbered(typed)]
        for video in suspects:
            doubts[video] = (
                f"{run[0].where} names no video of the folder, and may hold a stroke of this one. "
                "Correct or delete that row."
            )
    return doubts


def _continued(above: Sequence[list[Row]], run: list[Row], below: Sequence[list[Row]]) -> Iterator[str]:
    """The videos above and below a run of rows, if it lies among their rows or goes on from them."""
    typed = run[0].values.get("video", "")
    neighbours = [(rows[-1], rows[-1], run[0]) for rows in above] + [
        (rows[0], run[-1], rows[0]) for rows in below
    ]
    videos = [neighbour.values.get("video", "") for neighbour, _, _ in neighbours]
    enclosed = len(videos) == 2 and videos[0] == videos[1]
    for video, (_, earlier, later) in zip(videos, neighbours, strict=True):
        restarts = any(
            earlier.values[name] >= later.values[name]
            for name in earlier.values.keys() & later.values.keys() & set(_MOMENTS)
        )
        if enclosed or not typed or (not restarts and _similar(typed, [video])):
            yield video


def _similar(typed: str, videos: Iterable[str]) -> list[str]:
    """Those whose names it may be a slip for, the nearest first."""
    by_stem = {PureWindowsPath(fold(video)).stem: video for video in videos}
    stems = difflib.get_close_matches(PureWindowsPath(fold(typed)).stem, by_stem, cutoff=_SIMILAR_NAME)
    return [by_stem[stem] for stem in stems]


def _unnumbered(video: str) -> str:
    return re.sub(r"\d", "", fold(video))


def _coarse_times(rows: Sequence[Row]) -> list[str]:
    times = [row.values["time"] for row in rows if "time" in row.values]
    if len(times) < _MANY_STROKES or any(time % 1 for time in times):
        return []
    return [
        f"Every time is a whole number, but strokes are judged to within {TOLERANCE} s. Give fractions of a "
        "second, as in 1:23.4. If the numbers are frames, call the column frame."
    ]


def place(sheet: Sheet, inspect: Inspect) -> Sheet:
    """The sheet with each stroke's time in seconds, and checked against its video."""
    videos = inspect(
        {row.values["video"] for row in sheet.rows if "strokes" in row.values and not row.problem}
    )
    rows = []
    for row in sheet.rows:
        video = videos.get(row.values.get("video", ""), MediaInfo())
        if row.problem or "strokes" not in row.values:
            rows.append(row)
        elif not video.clock:  # It is refused for being unreadable.
            rows.append(replace(row, values=row.values | {"strokes": []}))
        else:
            rows.append(_placed(row, video))
    return replace(sheet, rows=rows)


def _placed(row: Row, video: MediaInfo) -> Row:
    kept = LabelledStroke.model_fields
    strokes = [
        {name: value for name, value in stroke.items() if name in kept} | {"time": _seconds(stroke, video)}
        for stroke in row.values["strokes"]
    ]
    strokes.sort(key=lambda stroke: stroke["time"])
    problem = _time_problem([stroke["time"] for stroke in strokes], video)
    return Row(row.where, row.values | {"strokes": strokes, "seconds": round(video.seconds, 3)}, problem)


def _seconds(stroke: Json, video: MediaInfo) -> float:
    if "time" in stroke:
        return round(float(stroke["time"]), 4)
    in_ms = "time_ms" in stroke
    return round(stroke["time_ms"] / 1000 if in_ms else video.second_of(stroke["contact_frame"]), 4)


def _time_problem(times: Sequence[float], video: MediaInfo) -> str | None:
    """`times` are in order."""
    if times and times[0] < 0:
        return f"a stroke is at {times[0]:g} s, but times count from 0. Correct it."
    if times and times[-1] > video.seconds + TOLERANCE:
        may_be_frames = times[-1] <= video.frames and not any(time % 1 for time in times)
        remedy = "If the numbers are frames, call the column frame" if may_be_frames else "Correct it"
        return f"a stroke is at {times[-1]:g} s, but the video lasts {video.seconds:.1f} s. {remedy}."
    for first, second in pairwise(times):
        if second - first < _SHORTEST_GAP:
            return (
                f"two strokes are at {first:g} s and {second:g} s, which is too close. "
                "Delete one of the rows, or give their times to a fraction of a second."
            )
    return None


def derive(values: Json) -> Json:
    return {"length": values["end"] - values.get("start", 0)} if "end" in values else {}


def rules(settings: Section) -> Sequence[Rule]:
    return [
        Rule("start", "start is {start:g} s, but times count from 0. Correct it.", low=0),
        Rule("length", "end must come after start. Correct it.", low=_SHORTEST_GAP),
    ]


def check_against_media(cut: RallyCut, media_info: Mapping[str, MediaInfo]) -> str | None:
    video = media_info["video"]
    if video.shape is not None:
        return "this is an array, not a video. Name the video."
    return cut.video_problem(video.seconds)


def kind(media_info: Mapping[str, MediaInfo]) -> str:
    return VIDEO


def review(samples: Iterable[Labelled], settings: Section) -> dict[int, str]:
    """A video's strokes are judged by themselves."""
    return {}


def review_files(
    samples: Sequence[Labelled], media_info: Sequence[Mapping[str, MediaInfo]]
) -> dict[int, str]:
    """So is its file."""
    return {}
