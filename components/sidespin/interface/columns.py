"""The columns a sheet may have, and the rows read from it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from sidespin_models.interface import Json


@dataclass(frozen=True)
class Column:
    name: str
    kind: Literal["text", "path", "number", "integer", "date", "time", "choice"]
    """Dates are read as ISO text, times as seconds, paths as relative and with forward slashes."""
    role: Literal["file", "cut", "target", "detail"]
    """Which file, which part of it, what is predicted, or what else is known."""
    required: bool = False
    aliases: tuple[str, ...] = ()
    """Other headers that mean the same. Case, spacing and punctuation never matter."""
    choices: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For a choice: each value, with its other spellings."""


VIDEO_COLUMN = Column("video", "path", "file", required=True, aliases=("file", "filename", "video file"))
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


@dataclass(frozen=True)
class Sheet:
    rows: Sequence[Row]
    warnings: Sequence[str] = ()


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
