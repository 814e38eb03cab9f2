"""A sheet's cells, and the header that says which column is which."""

import csv
import difflib
import io
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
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


def squash(text: str) -> str:
    """The letters and digits alone, without case or accents."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text).casefold()))


@dataclass(frozen=True)
class Header:
    """A line, taken as a header."""

    line: GridRow
    columns: dict[int, Column]
    """By position."""
    missing: list[str]
    """Required columns that it lacks."""

    @property
    def fit(self) -> tuple[bool, int]:
        """Greater for the line that is more likely the header."""
        return not self.missing, len(self.columns)

    @property
    def unknown(self) -> list[str]:
        cells = enumerate(self.line.cells)
        return [cell for i, cell in cells if i not in self.columns and isinstance(cell, str) and cell]

    def check(self) -> None:
        if self.missing:
            raise InputError(self._lacks())
        seen: dict[str, int] = {}
        for index, column in self.columns.items():
            first = seen.setdefault(column.name, index)
            if first != index:
                raise InputError(
                    f"{self.line.where}: columns {first + 1} ('{self.line.cells[first]}') and {index + 1} "
                    f"('{self.line.cells[index]}') both mean {column.name}. Rename or delete one."
                )

    def _lacks(self) -> str:
        message = f"{self.line.where}: the header has no column {', '.join(map(repr, self.missing))}."
        unknown = {squash(title): title for title in self.unknown}
        for name in self.missing:
            if close := difflib.get_close_matches(name, unknown, n=1):
                return f"{message} If '{unknown[close[0]]}' is meant, rename it to '{name}'."
        return f"{message} Name the columns in a row above the labels."


class Titles:
    """Every title that a sport's columns go by."""

    def __init__(self, columns: Sequence[Column], labelled: bool) -> None:
        self._columns = {squash(title): c for c in columns for title in (c.name, *c.aliases)}
        self.required = [c.name for c in columns if c.required and (labelled or c.role != "target")]

    def read(self, line: GridRow) -> Header:
        titles = {index: squash(cell) for index, cell in enumerate(line.cells) if isinstance(cell, str)}
        columns = {index: self._columns[title] for index, title in titles.items() if title in self._columns}
        present = {column.name for column in columns.values()}
        return Header(line, columns, [name for name in self.required if name not in present])

    def find(self, lines: Iterable[GridRow]) -> Header | None:
        """The likeliest header among the first lines; None if they are all empty."""
        headers = (self.read(line) for line in islice(lines, MAX_TITLE_ROWS + 1) if any(line.cells))
        return max(headers, key=lambda header: header.fit, default=None)
