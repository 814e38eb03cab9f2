"""The columns a sheet may have, and the rows read from it."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol, TypeAlias

from sidespin_models.interface import Json
from sidespin_models.media.info import MediaInfo

Inspect: TypeAlias = Callable[[Iterable[str]], Mapping[str, MediaInfo]]
"""Gives the info on the files that rows name."""


@dataclass(frozen=True)
class Column:
    name: str
    kind: Literal["text", "path", "number", "integer", "date", "time", "position", "choice"]
    """Dates are read as ISO text, times as seconds, paths as relative and with forward slashes.

    A position may be a frame or a time: it is an int unless it is written with a fraction or as `mm:ss`.
    """
    role: Literal["file", "cut", "target", "detail", "aid"]
    """Which file, which part of it, what is predicted, or what else is known. An aid helps to place or check
    a row, and is not kept.
    """
    required: bool = False
    aliases: tuple[str, ...] = ()
    """Other headers that mean the same. Case, spacing and punctuation never matter."""
    choices: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For a choice: each value, with its other spellings."""
    fallbacks: tuple[str, ...] = ()
    """Headers that may also mean something else. If the column is absent, the first one found stands in."""
    titles: "ChoiceTitles | None" = None
    hint: str = ""
    """For a text that a model may use. The upload page then asks for it, with these words."""


@dataclass(frozen=True)
class ChoiceTitles:
    """For a choice that may be named within a title, as `free` is in "Junior Men Free Skating"."""

    also_in: str
    """Another column whose titles may name it."""
    neutral: tuple[str, ...]
    """Words of true titles that name no single choice."""


VIDEO_COLUMN = Column(
    "video", "path", "file", required=True, aliases=("file", "filename", "video file"),
    fallbacks=(
        "media file", "media file path", "media file name", "video path", "video name", "file path", "path",
        "clip", "video id", "clip id", "id", "number",
    ),
)  # fmt: skip
# As ELAN and BORIS call them. BORIS's "Start time" is a time of day, so it comes after its "Start (s)".
START_TIMES = (
    "start (s)", "begin (s)", "start sec", "start secs", "start seconds", "begin sec", "begin seconds",
    "start time (s)", "begin time (s)", "start time (sec)", "start time (seconds)", "begin time - ss.msec",
    "begin time - hh:mm:ss.ms", "start (mm:ss)", "start time", "begin time", "time start", "t start",
)  # fmt: skip
END_TIMES = (
    "end (s)", "stop (s)", "end sec", "end secs", "end seconds", "stop sec", "stop seconds",
    "end time (s)", "stop time (s)", "end time (sec)", "end time (seconds)", "end time - ss.msec",
    "end time - hh:mm:ss.ms", "end (mm:ss)", "end time", "stop time", "time end", "t end",
)  # fmt: skip
CONTACT_TIMES = ("hit time", "impact time", "time (s)", "time (sec)", "time", "timestamp", "seconds")
CONTACT_FRAMES = ("hit frame", "frame", "frame number")
AROUND_CONTACT = 0.5
"""A stroke that is given by its contact lasts this many seconds before and after it."""
SIDES = {"left": ("L",), "right": ("R",), "near": ("bottom", "near side"), "far": ("top", "far side")}
DATE_COLUMN = Column("date", "date", "detail")
SPLIT_COLUMN = Column(
    "split",
    "choice",
    "detail",
    choices={"train": ("training",), "validation": ("val", "valid", "dev"), "test": ("testing",)},
)


@dataclass(frozen=True)
class Row:
    where: str
    """Such as `labels.csv line 7`."""
    values: Json
    """By column name. Empty and unreadable cells are absent."""
    problem: str | None = None
    """Why the row cannot be used, with the remedy."""
    sidecars: Mapping[str, str] = field(default_factory=dict)
    """By role, the files that a layout keeps apart from the video."""
    unused: Mapping[str, str] = field(default_factory=dict)
    """By title, the filled cells of the columns that were not read."""


@dataclass(frozen=True)
class Sheet:
    rows: Sequence[Row]
    warnings: Sequence[str] = ()
    unused: Sequence[str] = ()
    """The titles of the columns that were not read."""
    columns: Sequence[str] = ()
    """The names of those that were, even if all their cells are empty."""


class Folder(Protocol):
    """A competition's files, wherever they are kept."""

    @property
    def name(self) -> str: ...

    @property
    def files(self) -> Sequence[str]:
        """Relative paths with forward slashes, sorted, without hidden files."""

    def read(self, file: str, limit: int) -> bytes:
        """The content of a small file. Raises InputError if it is longer than `limit` bytes."""


@dataclass(frozen=True)
class Rule:
    """The range of a column, both ends allowed. Rows without the column are not judged."""

    column: str
    reason: str
    """What to tell the user about a row outside it: a `str.format` template over the row's values."""
    low: float = -math.inf
    high: float = math.inf

    def allows(self, values: Json) -> bool:
        return self.column not in values or self.low <= values[self.column] <= self.high
