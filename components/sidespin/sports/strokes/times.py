"""Places a sheet's strokes in their videos. Whatever unit the sheet uses, a stroke is kept in frames."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

from sidespin.interface.columns import (
    AROUND_CONTACT,
    CONTACT_FRAMES,
    CONTACT_TIMES,
    END_TIMES,
    START_TIMES,
    Column,
    Inspect,
    Row,
    Sheet,
)
from sidespin.sheets.values import CLOCK, read_seconds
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
    Column("duration", "position", "aid"),
    Column(
        "duration_seconds", "time", "aid",
        fallbacks=("duration (s)", "duration (sec)", "duration - ss.msec", "duration - hh:mm:ss.ms"),
    ),
    Column("duration_ms", "number", "aid", fallbacks=("duration - msec",)),
    Column("contact_time", "time", "aid", fallbacks=CONTACT_TIMES),
    Column("contact_frame", "integer", "aid", fallbacks=CONTACT_FRAMES),
    Column("contact", "position", "aid", fallbacks=("impact",)),
    Column(
        "event_status", "choice", "aid", fallbacks=("status", "behavior type"),
        choices={"start": (), "stop": (), "point": (), "state": ()},
    ),
)  # fmt: skip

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
_END_OF = {
    "begin_frame": "end_frame", "begin": "end", "start": "end", "start_seconds": "end_seconds",
    "start_ms": "end_ms",
}  # fmt: skip
_CONTACTS = {"contact", "contact_time", "contact_frame"}
_DURATIONS = {"duration", "duration_seconds"}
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
    given = {name for row in usable for name in row.values} & _PLACING
    clocks = _mostly_holding(CLOCK.fullmatch, usable)
    numbers = _mostly_holding(re.compile(r"\d").search, usable)
    unread = [title for title in numbers if title in clocks or _TIME_TITLE.search(title)]
    plain = given <= _FRAMES and all(_is_whole(a, b) and not 0 < b - a <= _FEW_FRAMES for a, b in spans)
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
        elif (unread and not given and video.seconds > LONGEST_SECONDS) or _points_into(row, clocks, video):
            placed.append(replace(row, problem=_unread_problem(unread, video)))
        else:
            placed.append(_placed(row, unit, video, alone=uses[row.values["video"]] == 1))
    warnings = ["The times lie beyond the clips, which seem to be cut already. Each is used whole."] * precut
    if unread and given.isdisjoint(_END_OF):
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


def _mostly_holding(matches: Callable[[str], object], rows: Sequence[Row]) -> list[str]:
    """The titles of the unused columns in which most filled cells match."""
    balance: Counter[str] = Counter()
    for row in rows:
        balance.update({title: 1 if matches(text) else -1 for title, text in row.unused.items()})
    return [title for title, lead in balance.items() if lead > 0]


def _points_into(row: Row, clocks: Sequence[str], video: MediaInfo) -> bool:
    """Whether a row without a start has an unread `mm:ss` that lies within a video of several strokes."""
    if row.values.keys() & _END_OF or video.seconds <= ONE_STROKE_SECONDS:
        return False
    times = [text for title in clocks if CLOCK.fullmatch(text := row.unused.get(title, ""))]
    return any(read_seconds(time, None) < video.seconds - END_SLACK for time in times)


def _with_end(row: Row) -> Row:
    """A duration stands in for an absent end. It has the unit of its start, unless it shows its own."""
    values = dict(row.values)
    duration, seconds = values.pop("duration", None), values.pop("duration_seconds", None)
    if "duration_ms" in values:
        seconds = values.pop("duration_ms") / 1000
    start = next((name for name in _END_OF if name in values), None)
    if values.keys() & _END_OF.values() or not (start or values.keys() & _CONTACTS):
        return replace(row, values=values)
    if seconds is None and start == "begin_frame" and isinstance(duration, float):
        seconds = duration
    if seconds is not None:
        values["duration_seconds"] = seconds
    elif duration is not None:
        values["duration"] = duration
        if start:
            values[_END_OF[start]] = values[start] + duration
    return replace(row, values=values)


def _bare_span(values: Json) -> tuple[float, float] | None:
    """A beginning and an end whose titles name no unit."""
    begin = values.get("begin", values.get("start"))
    return None if begin is None or "end" not in values else (begin, values["end"])


def _bare_moment(values: Json) -> float | None:
    """A contact, or a beginning that has a duration in seconds, whose title names no unit."""
    placing = values.keys() & _PLACING
    if placing - _DURATIONS == {"contact"}:
        return values["contact"]
    if "duration_seconds" in placing and placing.isdisjoint({"begin_frame", "start_seconds", "start_ms"}):
        return values.get("begin", values.get("start"))
    return None


def _is_bare(values: Json) -> bool:
    """Whether the row is placed by numbers whose titles name no unit."""
    if values.keys() >= {"begin_frame", "end_frame"}:
        return False
    if span := _bare_span(values):
        return span[1] > span[0]  # Otherwise it is wrong in any unit, as the rules will say.
    return _bare_moment(values) is not None


def _is_whole(*positions: float) -> bool:
    return all(isinstance(position, int) for position in positions)


def _unit(rows: Sequence[Row], videos: Mapping[str, MediaInfo]) -> tuple[Unit, str | None]:
    """The unit of the columns that name none, and why it cannot be told, if it cannot."""
    bare = [row for row in rows if _is_bare(row.values)]
    as_frames = as_seconds = timed = 0
    for row in bare:
        video = videos[row.values["video"]]
        span = _bare_span(row.values)
        begin, end = span or (_bare_moment(row.values) or 0,) * 2
        timed += not _is_whole(begin, end)
        lasts = (
            not span or SHORTEST_SECONDS <= (end - begin) / video.frames * video.seconds <= LONGEST_SECONDS
        )
        as_frames += _is_whole(begin, end) and end <= video.frames and lasts
        as_seconds += end <= video.seconds + END_SLACK and end - begin <= LONGEST_SECONDS
    may_be_frames, may_be_seconds = 2 * as_frames > len(bare), 2 * as_seconds > len(bare)
    begins = any(row.values.keys() >= {"begin", "end"} for row in bare)
    if not may_be_seconds and 2 * timed > len(bare):
        return "seconds", None
    if not may_be_seconds:
        neither = (
            f"the numbers fit the video neither as seconds nor as frames. Correct them, {_OR_NAME_THE_UNIT}"
        )
        return "frames", None if may_be_frames or begins else neither
    if not may_be_frames and (timed or not begins):
        return "seconds", None
    moment = "start" if bare[0].values.keys() & _END_OF else "contact"
    remedy = (
        "Call the columns start time and end time for seconds, or start frame and end frame for frames."
        if _bare_span(bare[0].values)
        else f"Call the column {moment} time for seconds, or {moment} frame for frames."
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
    # Frames count from the start of the row's own video.
    if unit == "frames" and any(isinstance(row.values.get(name), int) for row in rows for name in _FRAMES):
        return False
    beyond = sum(_lies_beyond(row.values, unit, clip) for row, clip in zip(rows, clips, strict=True))
    return 2 * beyond > len(rows)


def _lies_beyond(values: Json, unit: Unit, clip: MediaInfo) -> bool:
    bare = clip.seconds if unit == "seconds" else clip.frames - 1
    latest = dict.fromkeys(("begin", "start", "contact"), bare) | {
        "start_seconds": clip.seconds,
        "start_ms": 1000 * clip.seconds,
        "contact_time": clip.seconds,
        "contact_frame": clip.frames - 1,
    }
    return any(values.get(name, 0) > limit for name, limit in latest.items())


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
        cut = {} if row.problem else _cut(row.values, unit, video, alone)
    except ValueError as error:
        return replace(_with_cut(row, {}), problem=str(error))
    if "duration" in row.values and len(cut) == 2 and not _lasts_long_enough(cut, video):
        problem = (
            f"with the duration in the unit of the start, the stroke lasts under {SHORTEST_SECONDS} s. "
            "Correct it, or call the column duration (s) for seconds."
        )
        return replace(_with_cut(row, {}), problem=problem)
    return _with_cut(row, cut)


def _lasts_long_enough(cut: Json, video: MediaInfo) -> bool:
    return (cut["end"] - cut["begin"]) * video.seconds >= SHORTEST_SECONDS * video.frames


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
    if "duration_seconds" in values and (frames or seconds):
        start = video.second_of(frames.pop("begin")) if frames else seconds["begin"]
        seconds = {"begin": start, "end": start + values["duration_seconds"]}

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
    if "begin" not in seconds and (seconds or any(map(values.get, _DURATIONS))):
        raise ValueError(
            "the row has a duration or an end, but no start. If its time is the start, call that column "
            "start time or start frame. If it is the contact, delete the duration or the end."
        )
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
    return video.second_of(frame)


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
    begin = min(round(video.frame_at(start)), video.frames - 1)
    return {"begin": begin, "end": max(round(video.frame_at(min(end, video.seconds))), begin + 1)}
