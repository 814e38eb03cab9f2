"""The cells of an .xlsx workbook, as the person who typed them sees them."""

import datetime
import io
import re
import warnings
import zipfile
from typing import Any

import openpyxl
from openpyxl.utils import range_boundaries

from sidespin.sheets.grid import MAX_ROWS, Broken, Cell, GridRow, too_many_rows
from sidespin_models.errors import InputError

MAX_UNPACKED_BYTES = 64 * 2**20
MAX_COLUMNS = 256
MERGED_RANGE = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')


def read_worksheets(file: str, content: bytes) -> dict[str, list[GridRow]]:
    """The visible worksheets, by title."""
    try:
        _check_size(file, content)
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which go unread
            # openpyxl gives either a cell's formula or its last result, so the workbook is opened twice.
            results, formulas = (
                openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=data_only)
                for data_only in (True, False)
            )
            return {
                sheet.title: _lines(file, sheet, formulas[sheet.title])
                for sheet in results.worksheets
                if sheet.sheet_state == "visible"
            }
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
        raise InputError(
            f"{file} cannot be opened ({error}). Save it as an Excel workbook (.xlsx) without a password."
        ) from error


def _check_size(file: str, content: bytes) -> None:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise InputError(
                f"{file} unpacks to more than {MAX_UNPACKED_BYTES >> 20} MB. "
                "Copy the labels alone to a new workbook."
            )


def _lines(file: str, results: Any, formulas: Any) -> list[GridRow]:
    # Some programs state a worksheet's size wrongly, which would cut it short.
    results.reset_dimensions()
    formulas.reset_dimensions()
    lines = []
    for number, (shown, typed) in enumerate(zip(results.rows, formulas.rows, strict=True), 1):
        cells = [_cell(*pair) for pair in zip(shown[:MAX_COLUMNS], typed[:MAX_COLUMNS], strict=True)]
        if number <= MAX_ROWS + 1:
            lines.append(GridRow(f"{file} row {number}", cells))
        elif any(cell != "" for cell in cells):
            raise too_many_rows(file)
    _fill_merged(lines, results)
    return lines


def _fill_merged(lines: list[GridRow], sheet: Any) -> None:
    """A cell merged down several rows holds for each of them, though only the first stores it."""
    with sheet._get_source() as source:  # the streaming reader has no other way to these ranges
        ranges = MERGED_RANGE.findall(source.read())
    for merged in ranges:
        left, top, _, bottom = range_boundaries(merged.decode())
        if left <= MAX_COLUMNS:
            for line in lines[top:bottom]:
                line.cells.extend([""] * (left - len(line.cells)))
                line.cells[left - 1] = lines[top - 1].cell(left - 1)


def _cell(shown: Any, typed: Any) -> Cell:
    match shown.value:
        case None if typed.data_type == "f" and shown.data_type != "str":
            return Broken("holds a formula with no saved result. Open the workbook in Excel and save it")
        case None:
            return ""
        case error if shown.data_type == "e":
            return Broken(f"shows the error {error}. Correct its formula")
        case bool() as truth:
            return str(truth).upper()
        case int() | float() as number:
            return float(number)
        case datetime.date() as day:
            return day.isoformat()
        case datetime.time() as time:
            since_midnight = datetime.datetime.combine(datetime.date.min, time) - datetime.datetime.min
            return _clock(since_midnight, shown.number_format)
        case datetime.timedelta() as span:
            return _clock(span, shown.number_format)
        case text:
            return str(text).strip()


def _clock(span: datetime.timedelta, number_format: str) -> str:
    minutes, seconds = divmod(span.total_seconds(), 60)
    hours, minutes = divmod(int(minutes), 60)
    if seconds == 0 and "s" not in number_format.lower():
        # Excel takes a typed 12:30 for hours and minutes. It is read as it shows, like the same CSV.
        return f"{hours}:{minutes:02}"
    return f"{hours}:{minutes:02}:{seconds:06.3f}"
