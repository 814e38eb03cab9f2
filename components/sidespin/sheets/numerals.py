"""Numbers and times in any locale's spelling. A cell that cannot be read raises ValueError."""

import math
import re
import unicodedata
from collections.abc import Iterable

from sidespin.sheets.grid import Cell

NUMBER_BY_MARK = {
    ".": re.compile(r"[+-]?(\d*|[1-9]\d{0,2}([, ']\d{3})+)(\.\d*)?([eE][+-]?\d+)?"),
    ",": re.compile(r"[+-]?(\d*|[1-9]\d{0,2}([. ']\d{3})+)(,\d*)?([eE][+-]?\d+)?"),
}
CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]\d(?:[.,]\d+)?)")
ACCOUNTANTS_NEGATIVE = re.compile(r"\((.+)\)|(.+)-")
TYPOGRAPHIC = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}", "--'")


def decimal_mark(cells: Iterable[Cell], usual: str | None) -> str | None:
    """The mark that a sheet's numbers agree on: `usual` if none of them tells, None if they differ."""
    marks: set[str] = set()
    for cell in cells:
        if isinstance(cell, str) and len(readings := _readings(cell)) == 1:
            marks.update(readings)
    if not marks:
        return usual
    return marks.pop() if len(marks) == 1 else None


def read_number(cell: str | float, mark: str | None) -> float:
    if not isinstance(cell, str):
        return cell
    readings = _readings(cell)
    if not readings:
        raise ValueError("is not a number")
    if len(set(readings.values())) == 1:
        return readings.popitem()[1]
    if mark is None:
        small, large = sorted(readings.values(), key=abs)
        raise ValueError(f"could be {small:g} or {large:g}. Write {small:.4f} or {large:.0f}")
    return readings[mark]


def read_integer(cell: str | float, mark: str | None) -> int:
    number = read_number(cell, mark)
    if not number.is_integer():
        raise ValueError("is not a whole number")
    return int(number)


def read_seconds(cell: str | float, mark: str | None) -> float:
    if isinstance(cell, str) and (clock := CLOCK.fullmatch(cell)):
        hours, minutes, seconds = clock.groups("0")
        return 3600 * int(hours) + 60 * int(minutes) + float(seconds.replace(",", "."))
    if isinstance(cell, str) and not _readings(cell):
        raise ValueError("is not a time. Write seconds, mm:ss or h:mm:ss")
    return read_number(cell, mark)


def _readings(text: str) -> dict[str, float]:
    """The value under each decimal mark that makes the text a number."""
    text = unicodedata.normalize("NFKC", text).translate(TYPOGRAPHIC)
    if negative := ACCOUNTANTS_NEGATIVE.fullmatch(text):
        text = f"-{negative[1] or negative[2]}"
    readings = {}
    for mark, pattern in NUMBER_BY_MARK.items():
        if pattern.fullmatch(text) and re.match(r"[+-]?[.,]?\d", text):
            value = float(re.sub(rf"[^\deE+\-{mark}]", "", text).replace(mark, "."))
            if math.isfinite(value):
                readings[mark] = value
    return readings
