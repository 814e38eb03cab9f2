"""A sheet's cells, before anything is known about its columns."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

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
class Line:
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


def csv_lines(file: str, text: str, delimiter: str, strict: bool) -> Iterator[Line]:
    """If `strict`, a stray quotation mark is refused: left open, it would swallow the rows below it."""
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    number = 1
    try:
        for count, cells in enumerate(reader):
            if count > MAX_ROWS:
                raise too_many_rows(file)
            yield Line(f"{file} line {number}", [cell.strip() for cell in cells])
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{file} line {number} is not valid CSV ({error}). Look for a stray quotation mark."
        ) from None
