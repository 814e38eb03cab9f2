"""A sheet's cells, and the header that says which column is which."""

import csv
import difflib
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import TypeAlias

from sidespin.interface.columns import Column
from sidespin_models.errors import InputError

MAX_SHEET_BYTES = 16 * 2**20
MAX_ROWS = 50_000
DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class Broken:
    """A spreadsheet cell that shows no value."""

    reason: str


Cell: TypeAlias = str | float | Broken
"""Text is stripped, and empty for an empty cell. Only a workbook has the other two."""


@dataclass(frozen=True)
class GridRow:
    where: str
    cells: list[Cell]

    def cell(self, index: int) -> Cell:
        return self.cells[index] if index < len(self.cells) else ""


def too_many_rows(file: str) -> InputError:
    return InputError(f"{file} has more than {MAX_ROWS:,} rows. Divide it into several competitions.")


def decode(file: str, content: bytes) -> str:
    remedy = f'{file} is not UTF-8 text. Save it as "CSV UTF-8", or as labels.xlsx.'
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(remedy) from None
    if "\0" in text:
        raise InputError(remedy)
    return text


def csv_lines(file: str, text: str, delimiter: str, strict: bool) -> Iterator[GridRow]:
    """If `strict`, a stray quotation mark is refused: left open, it would swallow the rows below it."""
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    number = 1
    try:
        for count, cells in enumerate(reader):
            if count > MAX_ROWS:
                raise too_many_rows(file)
            yield GridRow(f"{file} line {number}", [cell.strip() for cell in cells])
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{file} line {number} is not valid CSV ({error}). Look for a stray quotation mark."
        ) from None


MAX_TITLE_ROWS = 50
MAX_HEADER_ROWS = 4


def squash(text: str) -> str:
    """The letters and digits alone, without case or accents."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text).casefold()))


@dataclass(frozen=True)
class Header:
    """A line, or a few joined, taken as a header."""

    line: GridRow
    columns: dict[int, Column]
    """By position. Several may have one meaning."""
    missing: list[str]
    """Required columns that it lacks."""
    fallbacks: frozenset[int]
    """The positions of the columns that go by a fallback title."""
    parts: tuple[GridRow, ...]
    """The lines as they stand in the sheet."""

    @property
    def fit(self) -> tuple[bool, int]:
        """Greater for the line that is more likely the header."""
        return not self.missing, len({column.name for column in self.columns.values()})

    @property
    def unknown(self) -> list[str]:
        cells = enumerate(self.line.cells)
        return [cell for i, cell in cells if i not in self.columns and isinstance(cell, str) and cell]

    def check(self, lines: Sequence[GridRow]) -> None:
        """Two columns may have one meaning as long as no row gives them different values."""
        if self.missing:
            raise InputError(self._lacks())
        seen: dict[str, int] = {}
        for index, column in self.columns.items():
            first = seen.setdefault(column.name, index)
            if first != index and any(_disagree(line, first, index) for line in self._others(lines)):
                raise InputError(
                    f"{self.line.where}: columns {first + 1} ('{self.line.cells[first]}') and {index + 1} "
                    f"('{self.line.cells[index]}') both mean {column.name}. Rename or delete one."
                )

    def _others(self, lines: Sequence[GridRow]) -> Iterator[GridRow]:
        own = [part.cells for part in self.parts]
        return (line for line in lines[lines.index(self.parts[0]) :] if line.cells not in own)

    def _lacks(self) -> str:
        message = f"{self.line.where}: the header has no column {', '.join(map(repr, self.missing))}."
        unknown = {squash(title): title for title in self.unknown}
        for name in self.missing:
            if close := difflib.get_close_matches(name, unknown, n=1):
                return f"{message} If '{unknown[close[0]]}' is meant, rename it to '{name}'."
        return f"{message} Name the columns in a row above the labels."


def _disagree(line: GridRow, first: int, second: int) -> bool:
    return len({squash(str(line.cell(index))) for index in (first, second)} - {"", "na", "nan"}) > 1


class Titles:
    """Every title that a sport's columns go by."""

    def __init__(self, columns: Sequence[Column], labelled: bool) -> None:
        self.columns = columns
        self._columns = {squash(title): c for c in columns for title in (c.name, *c.aliases)}
        self._fallbacks = {squash(title): c for c in columns for title in c.fallbacks}
        self.required = [c.name for c in columns if c.required and (labelled or c.role != "target")]

    def __contains__(self, text: str) -> bool:
        return squash(text) in self._columns or squash(text) in self._fallbacks

    def read(self, *parts: GridRow) -> Header:
        line = parts[0] if len(parts) == 1 else self._joined(parts)
        titles = {index: squash(cell) for index, cell in enumerate(line.cells) if isinstance(cell, str)}
        columns = {index: self._columns[title] for index, title in titles.items() if title in self._columns}
        present = {column.name for column in columns.values()}
        positions, fallbacks = {title: index for index, title in reversed(titles.items())}, {}
        for title, column in self._fallbacks.items():
            if title in positions and column.name not in present:
                fallbacks[positions[title]] = column
                present.add(column.name)
        missing = [name for name in self.required if name not in present]
        return Header(line, dict(sorted((columns | fallbacks).items())), missing, frozenset(fallbacks), parts)

    def find(self, lines: Iterable[GridRow]) -> Header | None:
        """The likeliest header among the first lines; None if they are all empty."""
        first = list(islice(lines, MAX_TITLE_ROWS + 1))
        singles = {place: self.read(line) for place, line in enumerate(first) if any(line.cells)}
        if not singles:
            return None
        best = max(singles, key=lambda place: singles[place].fit)
        headers = [singles[best]]
        # A whole header may go on below, but what stands above it is a title.
        for place in singles if singles[best].missing else [best]:
            below = list(takewhile(self._may_continue, first[place + 1 : place + MAX_HEADER_ROWS]))
            headers += [self.read(first[place], *below[: count + 1]) for count in range(len(below))]
        return max(headers, key=lambda header: header.fit)

    def _may_continue(self, line: GridRow) -> bool:
        """A line of labels has a number or a file's name."""
        return any(line.cells) and not any(re.search(r"\d|\.\w{3}", str(cell)) for cell in line.cells)

    def _joined(self, parts: Sequence[GridRow]) -> GridRow:
        """Each column's title: all its words if they make one, else those of the lowest line that does."""
        cells: list[Cell] = []
        for index in range(max(len(part.cells) for part in parts)):
            pieces = list(dict.fromkeys(str(part.cell(index)) for part in parts))
            whole = " ".join(pieces).strip()
            cells.append(next((title for title in (whole, *reversed(pieces)) if title in self), whole))
        return GridRow(parts[0].where, cells)
