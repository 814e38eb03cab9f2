"""Reads cells as numbers, times, dates and choices, by the conventions that the whole sheet shows.

A decimal mark or an order of day and month is never guessed. A cell that cannot be read raises ValueError.
"""

import contextlib
import datetime
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

from sidespin.interface.columns import Column
from sidespin.interface.panels import FORMULA_STARTS
from sidespin.sheets.grid import Cell, GridRow, Header, squash

NUMBER_BY_MARK = {
    ".": re.compile(r"[+-]?(\d*|[1-9]\d{0,2}([, ']\d{3})+)(\.\d*)?([eE][+-]?\d+)?"),
    ",": re.compile(r"[+-]?(\d*|[1-9]\d{0,2}([. ']\d{3})+)(,\d*)?([eE][+-]?\d+)?"),
}
CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]\d(?:[.,]\d+)?)")
THREE_DECIMALS = re.compile(r"[\d:]+([.,])\d{3} ?s?")
ACCOUNTANTS_NEGATIVE = re.compile(r"\((.+)\)|(.+)-")
TYPOGRAPHIC = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}", "--'")


class AmbiguousNumber(ValueError):
    """A number whose one mark may stand before its decimals or after its thousands."""


def decimal_mark(cells: Iterable[Cell], usual: str | None) -> str | None:
    """The mark that a sheet's numbers agree on: `usual` if none of them tells, None if they differ."""
    marks: set[str] = set()
    for cell in cells:
        if isinstance(cell, str) and len(readings := _number_readings(cell)) == 1:
            marks.update(readings)
    if not marks:
        return usual
    return marks.pop() if len(marks) == 1 else None


def _mark_in_times(cells: Iterable[Cell]) -> str | None:
    """Tools write seconds with three decimals, and never with a thousands separator."""
    marks = {time[1] for cell in cells if (time := THREE_DECIMALS.fullmatch(text_of(cell)))}
    return marks.pop() if len(marks) == 1 else None


def read_number(cell: str | float, mark: str | None) -> float:
    if not isinstance(cell, str):
        return cell
    readings = _number_readings(cell)
    if not readings:
        raise ValueError("is not a number")
    if len(set(readings.values())) == 1:
        return readings.popitem()[1]
    if mark is None:
        small, large = sorted(readings.values(), key=abs)
        raise AmbiguousNumber(f"could be {small:g} or {large:g}. Write {small:.4f} or {large:.0f}")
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
    if isinstance(cell, str) and not _number_readings(cell := cell.removesuffix("s").strip()):
        raise ValueError("is not a time. Write seconds, mm:ss or h:mm:ss")
    return read_number(cell, mark)


def read_position(cell: str | float, mark: str | None) -> float:
    number = read_seconds(cell, mark)
    return int(number) if number.is_integer() and not re.search("[:s]", str(cell)) else number


def _number_readings(text: str) -> dict[str, float]:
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


MONTHS = (
    "january", "february", "march", "april", "may", "june",
    "july", "august", "september", "october", "november", "december",
)  # fmt: skip
TIME_OF_DAY = re.compile(r"[t ,]+\d{1,2}:\d\d.*")
FILLER = re.compile(r"(?<=\d)(st|nd|rd|th)\b|\b(of|(mon|tue|wed|thu|fri|sat|sun)[a-z]*)\b|[年月日년월일]")
YEARS = range(1000, 10_000)


class AmbiguousDate(Exception):
    """A date with several readings, which nothing else in its column decides between."""


def date_orders(texts: Iterable[str]) -> set[str]:
    """The orders, such as `dmy`, that fit every date of a column that does not state its own."""
    orders = {"dmy", "mdy", "ymd"}
    for text in texts:
        readings = _date_readings(text)
        if readings and "stated" not in readings:
            orders &= readings.keys()
    return orders


def read_date(text: str, orders: set[str]) -> str:
    readings = _date_readings(text)
    if not readings and re.fullmatch(r"\d{5}", text):
        raise ValueError("is not a date but a count of days, from 1900 or 1904. Format the column as dates")
    if not readings:
        raise ValueError("is not a date. Write it as year-month-day, such as 2024-03-21")
    fitting = {day for order, day in readings.items() if order in orders} or set(readings.values())
    if len(fitting) > 1 and "." in text and "dmy" in orders & readings.keys():
        return readings["dmy"].isoformat()  # wherever dates are written with points, the day comes first
    if len(fitting) > 1:
        raise AmbiguousDate(" or ".join(f"{day.day} {day:%B %Y}" for day in sorted(fitting)))
    return fitting.pop().isoformat()


def _date_readings(text: str) -> dict[str, datetime.date]:
    """The date under each order that makes it one; under `stated` if its spelling shows the order."""
    text = FILLER.sub(" ", TIME_OF_DAY.sub("", unicodedata.normalize("NFKC", text).lower()))
    if compact := re.fullmatch(r"(\d{4})(\d\d)(\d\d)", text):
        text = "-".join(compact.groups())
    parts = re.findall(r"\d+|[^\W\d]+", text)
    if len(parts) != 3 or any(len(part) > 9 for part in parts):
        return {}
    if named := [part for part in parts if not part.isdecimal()]:
        months = [n for n, name in enumerate(MONTHS, 1) if len(named[0]) > 2 and name.startswith(named[0])]
        if len(named) > 1 or not months:
            return {}
        first, last = (part for part in parts if part.isdecimal())
        day, year = (last, first) if len(first) == 4 else (first, last)
        spellings = {"stated": (year, str(months[0]), day)}
    else:
        first, middle, last = parts
        if len(first) == 4:
            spellings = {"stated": (first, middle, last)}
        else:
            spellings = {"dmy": (last, middle, first), "mdy": (last, first, middle)}
            if len(first) == len(middle) == len(last) == 2:
                spellings["ymd"] = (first, middle, last)
    readings = {}
    for order, (year, month, day) in spellings.items():
        with contextlib.suppress(ValueError):
            readings[order] = datetime.date(_full_year(year), int(month), int(day))
    return readings


def _full_year(digits: str) -> int:
    year = datetime.datetime.strptime(digits, "%y" if len(digits) == 2 else "%Y").year
    if year not in YEARS:
        raise ValueError(digits)
    return year


NUMERALS = {"number": read_number, "integer": read_integer, "time": read_seconds, "position": read_position}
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


@dataclass(frozen=True)
class Conventions:
    """A sheet's decimal mark and its possible orders of day and month."""

    mark: str | None
    orders: set[str]

    @classmethod
    def of(cls, header: Header, lines: Sequence[GridRow], delimiter: str | None) -> Self:
        def cells(*kinds: str) -> set[Cell]:
            indices = [index for index, column in header.columns.items() if column.kind in kinds]
            return {line.cell(index) for line in lines for index in indices}

        # Where the comma marks decimals, spreadsheets separate cells with something else.
        usual = "." if delimiter == "," else _mark_in_times(cells("time"))
        mark = decimal_mark(cells(*NUMERALS), usual)
        return cls(mark, date_orders(map(text_of, cells("date"))))

    def read(self, cell: str | float, column: Column) -> str | float | None:
        """None for a title that names no choice. Raises ValueError with the end of a sentence."""
        text = " ".join(unicodedata.normalize("NFC", text_of(cell)).split())
        if column.kind in NUMERALS:
            return NUMERALS[column.kind](cell if isinstance(cell, float) else text, self.mark)
        if column.kind == "date":
            return read_date(text, self.orders)
        if column.kind == "choice":
            return read_choice(text, column)
        # The mark with which `predict` keeps a spreadsheet from running a label is no part of it.
        marked = column.kind == "text" and text.startswith("'") and text[1:].startswith(FORMULA_STARTS)
        return text[1:] if marked else text


def read_choice(text: str, column: Column) -> str | None:
    """None for a true title that names none of the choices, or several."""
    if value := spelt_choice(text, column) or choice_in_title(text, column):
        return value
    if column.titles and _holds(text, column.titles.neutral):
        return None
    raise ValueError(f"is not one of {', '.join(column.choices)}")


def spelt_choice(text: str, column: Column) -> str | None:
    wanted = squash(text)
    return next(
        (value for value, others in column.choices.items() if wanted in map(squash, (value, *others))), None
    )


def choice_in_title(text: str, column: Column) -> str | None:
    named = _named_in(text, column) if column.titles else []
    return named[0] if len(named) == 1 else None


def _named_in(text: str, column: Column) -> list[str]:
    return [value for value, spellings in column.choices.items() if _holds(text, (value, *spellings))]


def _holds(text: str, phrases: Iterable[str]) -> bool:
    """As whole words, so that "Women" does not hold "men"."""
    title = _words(text)
    return any(_words(phrase) in title for phrase in phrases)


@lru_cache(maxsize=1024)
def _words(text: str) -> str:
    words = map(squash, re.split(r"[-_/,.:()\s]", text))
    return f" {' '.join(filter(None, words))} "
