"""Reads each cell as its column's kind, by the conventions that the whole sheet shows."""

import unicodedata
from collections.abc import Sequence

from sidespin.sheets.dates import date_orders, read_date
from sidespin.sheets.grid import Cell, Line
from sidespin.sheets.header import Header, squash
from sidespin.sheets.numerals import decimal_mark, read_integer, read_number, read_seconds
from sidespin.sheets.schema import Column

NUMERALS = {"number": read_number, "integer": read_integer, "time": read_seconds}
NO_VALUE = {"-", "--", "\N{EN DASH}", "\N{EM DASH}", "n/a", "#n/a", "na", "nan", "null", "none", "\\n"}
INVISIBLE = dict.fromkeys(map(ord, "\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}\N{WORD JOINER}"))


def text_of(cell: Cell) -> str:
    if isinstance(cell, float):
        return f"{cell:.15g}"
    return cell.translate(INVISIBLE).strip() if isinstance(cell, str) else ""


def is_empty(cell: Cell, column: Column) -> bool:
    """Whether the cell is blank, or holds a placeholder that cannot be somebody's name."""
    if not isinstance(cell, str):
        return False
    text = text_of(cell).casefold()
    return not text or (text in NO_VALUE and (column.kind != "text" or text not in ("na", "nan")))


class Conventions:
    """A sheet's decimal mark and its order of day and month."""

    def __init__(self, header: Header, lines: Sequence[Line], delimiter: str | None) -> None:
        def cells(*kinds: str) -> set[Cell]:
            indices = [index for index, column in header.columns.items() if column.kind in kinds]
            return {line.cell(index) for line in lines for index in indices}

        # Where the comma marks decimals, spreadsheets separate cells with something else.
        self._mark = decimal_mark(cells(*NUMERALS), usual="." if delimiter == "," else None)
        self._orders = date_orders(map(text_of, cells("date")))

    def read(self, cell: str | float, column: Column) -> str | float:
        """Raises ValueError with the end of a sentence about the cell."""
        text = " ".join(unicodedata.normalize("NFC", text_of(cell)).split())
        if column.kind in NUMERALS:
            return NUMERALS[column.kind](cell if isinstance(cell, float) else text, self._mark)
        if column.kind == "date":
            return read_date(text, self._orders)
        if column.kind == "choice":
            return _read_choice(text, column)
        return text


def _read_choice(text: str, column: Column) -> str:
    for value, spellings in column.choices.items():
        if squash(text) in map(squash, (value, *spellings)):
            return value
    raise ValueError(f"is not one of {', '.join(column.choices)}")
