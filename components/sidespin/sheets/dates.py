"""Dates in any order of day, month and year. The order is settled by the whole column, never guessed."""

import contextlib
import datetime
import re
import unicodedata
from collections.abc import Iterable

MONTHS = (
    "january", "february", "march", "april", "may", "june",
    "july", "august", "september", "october", "november", "december",
)  # fmt: skip
TIME_OF_DAY = re.compile(r"[t ,]+\d{1,2}:\d\d.*")
FILLER = re.compile(r"(?<=\d)(st|nd|rd|th)\b|\b(of|(mon|tue|wed|thu|fri|sat|sun)[a-z]*)\b|[年月日년월일]")
YEARS = range(1900, 2100)


class AmbiguousDate(Exception):
    """A date with several readings, which nothing else in its column decides between."""


def date_orders(texts: Iterable[str]) -> set[str]:
    """The orders, such as `dmy`, that fit every date of a column that does not state its own."""
    orders = {"dmy", "mdy", "ymd"}
    for text in texts:
        readings = _readings(text)
        if readings and "stated" not in readings:
            orders &= readings.keys()
    return orders


def read_date(text: str, orders: set[str]) -> str:
    readings = _readings(text)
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


def _readings(text: str) -> dict[str, datetime.date]:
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
