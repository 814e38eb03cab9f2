"""Places a sheet's strokes in their videos. Whatever unit the sheet uses, a stroke is kept in frames."""

import bisect
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

from sidespin.interface.columns import END_TIMES, START_TIMES, Column, Inspect, Row, Sheet
from sidespin_models.interface import Json
from sidespin_models.media.info import MediaInfo
from sidespin_models.strokes.taxonomy import NEGATIVE

COLUMNS = (
    Column("start", "position", "aid"),
    Column("begin_frame", "integer", "aid", aliases=("start frame",), fallbacks=("frame start",)),
    Column("end_frame", "integer", "aid", fallbacks=("stop frame", "frame end")),
    Column("start_seconds", "time", "aid", fallbacks=START_TIMES),
    Column("end_seconds", "time", "aid", fallbacks=END_TIMES),
    Column("start_ms", "number", "aid", fallbacks=("begin time - msec", "begin (ms)", "start time (ms)")),
    Column("end_ms", "number", "aid", fallbacks=("end time - msec", "stop (ms)", "end time (ms)")),
    Column("duration", "position", "aid", fallbacks=("duration (s)", "duration - ss.msec")),
    Column(
        "contact_time", "time", "aid",
        fallbacks=("hit time", "impact time", "time (s)", "time (sec)", "time", "timestamp", "seconds"),
    ),
    Column("contact_frame", "integer", "aid", fallbacks=("hit frame", "frame", "frame number")),
    Column("contact", "position", "aid", fallbacks=("impact",)),
    Column(
        "event_status", "choice", "aid", fallbacks=("status", "behavior type"),
        choices={"start": (), "stop": (), "point": (), "state": ()},
    ),
)  # fmt: skip

AROUND_CONTACT = 0.5
"""Seconds before and after a moment of contact."""
SHORTEST_SECONDS, LONGEST_SECONDS = 0.2, 10.0
"""What a stroke may last, for telling seconds from frames."""
ONE_STROKE_SECONDS = 3.0
"""A video this short, with one moment of contact, is already cut to its stroke."""
END_SLACK = 1.0
"""Sheets give times to the second, so a stroke may end this long after its video."""

Unit: TypeAlias = Literal["frames", "seconds"]

_FEW_FRAMES = 5
_OR_NAME_THE_UNIT = "or name the unit in the titles, as in start frame or start ms."
_FRAMES = {"begin", "end", "begin_frame", "end_frame"}
_ENDS = {"end", "end_frame", "end_seconds", "end_ms"}
_PLACING = {"begin", "end", *(column.name for column in COLUMNS)}
_TIME_TITLE = re.compile(
    r"time|start|begin|stop|onset|offset|frame(?!s|.?(rate|count))|contact|moment|d[eé]but|temps|zeit|"
    r"(?<![a-z])(end|fin|from|to|t[01]?|s|ms|secs?|seconds)(?![a-z])",
    re.IGNORECASE,
)


def place(sheet: Sheet, inspect: Inspect) -> Sheet:
    """The sheet with `begin` and `end` in frames. Videos are inspected only where the sheet needs them."""
    rows = [_with_end(row) for row in _paired(sheet.rows)]
    usable = [row for row in rows if not row.problem]
    spans = [span for row in usable if (span := _bare_span(row.values))]
    unread = [title for title in sheet.unused if _TIME_TITLE.search(title)]
    given = {name for row in usable for name in row.values} & _PLACING
    plain = given <= _FRAMES and all(_is_whole(*span) and span[1] - span[0] > _FEW_FRAMES for span in spans)
    if plain and (given or not unread):
        return replace(sheet, rows=[_placed(row, "frames", MediaInfo()) for row in rows])

    found = inspect({row.values["video"] for row in usable})
    videos = {name: info for name, info in found.items() if info.clock}
    usable = [row for row in usable if row.values["video"] in videos]
    uses = Counter(row.values["video"] for row in usable)
    unit, doubt = _unit(usable, videos)
    precut = _are_cut_already(usable, videos, unit)
    placed = []
    for row in rows:
        video = videos.get(row.values.get("video", ""))
        if row.problem or video is None or precut:  # An unreadable video is refused for that.
            placed.append(_with_cut(row, {}))
        elif doubt and _is_bare(row.values):
            placed.append(replace(_with_cut(row, {}), problem=doubt))
        elif unread and not given and video.seconds > LONGEST_SECONDS:
            placed.append(replace(row, problem=_unread_problem(unread, video)))
        else:
            placed.append(_placed(row, unit, video, alone=uses[row.values["video"]] == 1))
    warnings = ["The times lie beyond the clips, which seem to be cut already. Each is used whole."] * precut
    if unread and not given:
        warnings.append(f"No stroke is cut by these columns, which may hold times: {', '.join(unread)}.")
    return replace(sheet, rows=placed, warnings=[*sheet.warnings, *warnings, *_outranked(usable)])


def _paired(rows: Sequence[Row]) -> list[Row]:
    """BORIS's table of events has one row for a stroke's start and another for its stop."""
    paired: list[Row] = []
    started: dict[tuple, int] = {}
    for row in rows:
        status = row.values.get("event_status")
        if row.problem or status not in ("start", "stop") or "contact_time" not in row.values:
            paired.append(row)
            continue
        stroke = tuple(row.values.get(name) for name in ("video", "label", "player"))
        if status == "stop" and stroke in started:
            first = paired[index := started.pop(stroke)]
            times = {"start_seconds": first.values["contact_time"], "end_seconds": row.values["contact_time"]}
            paired[index] = Row(first.where, first.values | times)
            continue
        if status == "start":
            started[stroke] = len(paired)
        paired.append(replace(row, problem="a stroke needs a START row and then a STOP row. Add the other."))
    return paired


def _with_end(row: Row) -> Row:
    """A duration has the unit of its start, and stands in for an absent end."""
    values = dict(row.values)
    duration = values.pop("duration", None)
    for start, end in (("begin", "end"), ("start", "end"), ("start_seconds", "end_seconds")):
        if duration is not None and start in values and values.keys().isdisjoint(_ENDS):
            values[end] = values[start] + duration
    return replace(row, values=values)


def _bare_span(values: Json) -> tuple[float, float] | None:
    """A beginning and an end whose titles name no unit."""
    begin = values.get("begin", values.get("start"))
    return None if begin is None or "end" not in values else (begin, values["end"])


def _is_bare(values: Json) -> bool:
    """Whether the row is placed by numbers whose titles name no unit."""
    if values.keys() >= {"begin_frame", "end_frame"}:
        return False
    return bool(_bare_span(values)) or values.keys() & _PLACING == {"contact"}


def _is_whole(*positions: float) -> bool:
    return all(isinstance(position, int) for position in positions)


def _unit(rows: Sequence[Row], videos: Mapping[str, MediaInfo]) -> tuple[Unit, str | None]:
    """The unit of the columns that name none, and why it cannot be told, if it cannot."""
    bare = [row for row in rows if _is_bare(row.values)]
    as_frames = as_seconds = timed = 0
    for row in bare:
        video = videos[row.values["video"]]
        span = _bare_span(row.values)
        begin, end = span or (row.values["contact"],) * 2
        timed += not _is_whole(begin, end)
        lasts = (
            not span or SHORTEST_SECONDS <= (end - begin) / video.frames * video.seconds <= LONGEST_SECONDS
        )
        as_frames += _is_whole(begin, end) and end <= video.frames and lasts
        as_seconds += end <= video.seconds + END_SLACK and end - begin <= LONGEST_SECONDS
    may_be_frames, may_be_seconds = 2 * as_frames > len(bare), 2 * as_seconds > len(bare)
    begins = any("begin" in row.values for row in bare)
    if not may_be_seconds and 2 * timed > len(bare):
        return "seconds", None
    if not may_be_seconds:
        neither = (
            f"the numbers fit the video neither as seconds nor as frames. Correct them, {_OR_NAME_THE_UNIT}"
        )
        return "frames", None if may_be_frames or begins else neither
    if not may_be_frames and (timed or not begins):
        return "seconds", None
    remedy = (
        "Call the columns start time and end time for seconds, or start frame and end frame for frames."
        if _bare_span(bare[0].values)
        else "Call the column contact time for seconds, or contact frame for frames."
    )
    if not may_be_frames:
        return (
            "frames",
            f"as frames, strokes last under {SHORTEST_SECONDS} s, which suggests seconds. {remedy}",
        )
    return "frames", None if begins and not timed else f"the numbers could be seconds or frames. {remedy}"


def _are_cut_already(rows: Sequence[Row], videos: Mapping[str, MediaInfo], unit: Unit) -> bool:
    """Whether each row has a short clip of its own, and its times are those of the match it was cut from."""
    clips = [videos[row.values["video"]] for row in rows]
    if len({row.values["video"] for row in rows}) < max(len(rows), 2):
        return False
    if any(clip.seconds > LONGEST_SECONDS for clip in clips):
        return False
    if any(row.values.keys() & _FRAMES for row in rows):
        return False
    placed = [_placed(row, unit, clip) for row, clip in zip(rows, clips, strict=True)]
    return 2 * sum(bool(row.problem) for row in placed) > len(rows)


def _unread_problem(titles: Sequence[str], video: MediaInfo) -> str:
    return (
        f"the video lasts {video.seconds:.0f} s, and these columns, which may place the stroke in it, are "
        f"not understood: {', '.join(titles)}. Call them start time and end time, start frame and "
        "end frame, or contact time. If they mean something else, delete them."
    )


def _outranked(rows: Sequence[Row]) -> list[str]:
    """A warning if a row gives frames and also times."""
    frames, times = {"begin", "begin_frame"}, {"start_seconds", "start_ms", "contact_time"}
    both = any(row.values.keys() & frames and row.values.keys() & times for row in rows)
    return ["Rows give both frames and times. The frames are used."] * both


def _placed(row: Row, unit: Unit, video: MediaInfo, alone: bool = False) -> Row:
    try:
        return _with_cut(row, {} if row.problem else _cut(row.values, unit, video, alone))
    except ValueError as error:
        return replace(_with_cut(row, {}), problem=str(error))


def _with_cut(row: Row, cut: Json) -> Row:
    return replace(
        row, values={name: value for name, value in row.values.items() if name not in _PLACING} | cut
    )


def _cut(values: Json, unit: Unit, video: MediaInfo, alone: bool) -> Json:
    """`begin` and `end` in frames, as far as they are given. Raises ValueError with the row's problem."""
    frames: Json = {}
    seconds: Json = {}
    for edge, name, bare in (("begin", "start", ("begin", "start")), ("end", "end", ("end",))):
        if (position := next((values[title] for title in bare if title in values), None)) is not None:
            # Beside a column that names its unit, as in `start time` and `end`, a bare one has the same.
            follows_times = not _bare_span(values) and values.keys() & {"start_seconds", "end_seconds"}
            (seconds if unit == "seconds" or follows_times else frames)[edge] = position
        if f"{edge}_frame" in values:
            frames[edge] = values[f"{edge}_frame"]
        if f"{name}_ms" in values:
            seconds[edge] = values[f"{name}_ms"] / 1000
        if f"{name}_seconds" in values:
            seconds[edge] = values[f"{name}_seconds"]

    if len(frames) == 2 or (frames and len(seconds) < 2):
        if not _is_whole(*frames.values()):
            raise ValueError("give both a start and an end, in the unit of the other rows.")
        return frames
    if len(seconds) == 2 and seconds["begin"] != seconds["end"]:
        cut, length = _between(seconds["begin"], seconds["end"], video), seconds["end"] - seconds["begin"]
        if length > LONGEST_SECONDS and values.get("label", NEGATIVE) != NEGATIVE:
            raise ValueError(f"the stroke would last {length:g} s. Correct it, {_OR_NAME_THE_UNIT}")
        return cut
    contact = seconds["begin"] if len(seconds) == 2 else _contact(values, unit, video)
    if contact is None and seconds:
        raise ValueError("give both a start and a later end, or a moment of contact, or neither.")
    if contact is None:
        return {}
    if not 0 <= contact <= video.seconds:
        raise ValueError(
            f"the contact is at {contact:g} s, but the video lasts {video.seconds:.1f} s. Correct it."
        )
    if alone and video.seconds <= ONE_STROKE_SECONDS:
        return {}
    return _between(max(contact - AROUND_CONTACT, 0), contact + AROUND_CONTACT, video)


def _contact(values: Json, unit: Unit, video: MediaInfo) -> float | None:
    """In seconds."""
    bare = values.get("contact")
    frame = values.get("contact_frame", bare if unit == "frames" else None)
    if frame is None or "contact_time" in values:
        return values.get("contact_time", bare)
    if frame >= video.frames:
        raise ValueError(
            f"the contact is frame {frame}, but the video has {video.frames} frames. Correct it."
        )
    return _interpolated(frame, video.clock, 0)


def _between(start: float, end: float, video: MediaInfo) -> Json:
    if not 0 <= start < end:
        raise ValueError(
            f"the stroke runs from {start:g} s to {end:g} s. Give a start from 0 and a later end."
        )
    if start >= video.seconds or end > video.seconds + END_SLACK:
        raise ValueError(
            f"the stroke runs from {start:g} s to {end:g} s, but the video lasts {video.seconds:.1f} s. "
            f"Correct it, {_OR_NAME_THE_UNIT}"
        )
    begin = min(round(_interpolated(start, video.clock, 1)), video.frames - 1)
    return {
        "begin": begin,
        "end": max(round(_interpolated(min(end, video.seconds), video.clock, 1)), begin + 1),
    }


def _interpolated(value: float, clock: Sequence[tuple[int, float]], given: int) -> float:
    """A frame number's second if `given` is 0, and a second's frame number if it is 1."""
    place = bisect.bisect(clock, value, 1, len(clock) - 1, key=lambda point: point[given])
    before, after = clock[place - 1], clock[place]
    share = (value - before[given]) / (after[given] - before[given])
    return before[1 - given] + share * (after[1 - given] - before[1 - given])
