"""Finds a competition's label sheet and turns its lines, or a request's values, into rows."""

import re
import statistics
import textwrap
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from sidespin.interface.columns import Column, Folder, Row, Sheet
from sidespin.sheets.grid import (
    DELIMITERS,
    MAX_SHEET_BYTES,
    Broken,
    Cell,
    GridRow,
    Header,
    Titles,
    csv_lines,
    decode,
    squash,
)
from sidespin.sheets.paths import FileIndex
from sidespin.sheets.values import (
    AmbiguousDate,
    AmbiguousNumber,
    Conventions,
    choice_in_title,
    date_orders,
    is_empty,
    spelt_choice,
    text_of,
)
from sidespin_models.errors import InputError
from sidespin_models.interface import Json

SHEET_NAMES = ("labels.csv", "labels.xlsx")
SUMMARIES = ("total", "totals", "sum", "average", "mean")
LEGENDS = ("legend", "legende", "leyenda", "legenda", "key", "abbreviations")
SPREADSHEETS = (".csv", ".tsv", ".xls", ".xlsx", ".xlsm", ".ods", ".numbers")


@dataclass(frozen=True)
class _Grid:
    header: Header
    lines: Sequence[GridRow]
    delimiter: str | None
    """None for a workbook."""


def find_sheet(folder: Folder) -> str | None:
    sheets = [file for file in folder.files if file.casefold() in SHEET_NAMES]
    if len(sheets) > 1:
        raise InputError(f"{folder.name} has both {' and '.join(sheets)}. Keep the one that is meant.")
    return sheets[0] if sheets else None


def read_labels(folder: Folder, columns: Sequence[Column], labelled: bool) -> Sheet:
    """The rows of the folder's sheet. Targets are read only if `labelled`.

    A row with a problem keeps its `video` as typed, to be named by. That path must never be opened.
    """
    file = find_sheet(folder)
    if file is None:
        others = [other for other in folder.files if other.casefold().endswith(SPREADSHEETS)]
        remedy = f"If {others[0]} holds the labels, save it in one of those forms" if others else "Add one"
        raise InputError(f"{folder.name} has no labels.csv or labels.xlsx. {remedy}, beside the videos.")
    content = folder.read(file, MAX_SHEET_BYTES)
    titles = Titles(columns, labelled)
    grid = (_open_csv if file.casefold().endswith(".csv") else _open_workbook)(file, content, titles)
    if grid is None:
        raise InputError(f"{file} is empty. It needs a header with {', '.join(titles.required)}, then rows.")
    grid = replace(grid, header=_without_false_friends(grid))
    grid.header.check(grid.lines)
    sheet = _RowReader(grid, titles, FileIndex(folder.files), labelled).read()
    if not sheet.rows:
        raise InputError(f"{file} has no labels below its header. Add a row for each video.")
    return sheet


def _open_csv(file: str, content: bytes, titles: Titles) -> _Grid | None:
    text = decode(file, content)
    headers = {
        delimiter: header
        for delimiter in DELIMITERS
        if (header := titles.find(csv_lines(file, text, delimiter, strict=False)))
    }
    if not headers:
        return None
    delimiter = max(headers, key=lambda candidate: headers[candidate].fit)
    return _Grid(headers[delimiter], list(csv_lines(file, text, delimiter, strict=True)), delimiter)


def _open_workbook(file: str, content: bytes, titles: Titles) -> _Grid | None:
    from sidespin.sheets.workbook import read_worksheets

    grids = {
        title: _Grid(header, lines, None)
        for title, lines in read_worksheets(file, content).items()
        if (header := titles.find(lines))
    }
    with_labels = [title for title, grid in grids.items() if not grid.header.missing]
    if len(with_labels) > 1:
        raise InputError(
            f"{file} has labels on several worksheets ({', '.join(with_labels)}). "
            "Put all the rows on one, or hide those that are not meant."
        )
    return max(grids.values(), key=lambda grid: grid.header.fit, default=None)


def _without_false_friends(grid: _Grid) -> Header:
    """A column called `program` is the segment only if it mostly holds segments, and not, say, the music."""
    header, conventions = grid.header, Conventions.of(grid.header, grid.lines, grid.delimiter)

    def mostly_readable(index: int, column: Column) -> bool:
        below = grid.lines[grid.lines.index(header.parts[-1]) + 1 :]
        cells = Counter(line.cell(index) for line in below if not is_empty(line.cell(index), column))
        readable = sum(count for cell, count in cells.items() if _fits(cell, column, conventions))
        return 2 * readable >= cells.total()

    # Aids have everyday names, such as `contact` or `bonus`. Only a title that names frames is beyond doubt.
    aids = {i for i, column in header.columns.items() if column.role == "aid" and column.kind != "integer"}
    false = {index for index in header.fallbacks | aids if not mostly_readable(index, header.columns[index])}
    return replace(header, columns={i: column for i, column in header.columns.items() if i not in false})


def _fits(cell: Cell, column: Column, conventions: Conventions) -> bool:
    """A number with two readings is still a number."""
    try:
        conventions.read(text_of(cell), column)
    except ValueError as error:
        return isinstance(error, AmbiguousNumber)
    return True


def _begins_other_table(line: GridRow) -> bool:
    """A legend, or the elements and components that a protocol lists below each skater."""
    texts = [text for cell in line.cells if (text := squash(text_of(cell)))]
    return "".join(texts) in LEGENDS or "executedelements" in texts


class _RowReader:
    def __init__(self, grid: _Grid, titles: Titles, listing: FileIndex, labelled: bool) -> None:
        self._grid = grid
        self._titles = titles
        self._listing = listing
        self._labelled = labelled
        self._conventions = Conventions.of(grid.header, grid.lines, grid.delimiter)
        wanted = [(i, c) for i, c in grid.header.columns.items() if labelled or c.role != "target"]
        # The file comes first, so that a missing one leads the row's problem.
        self._columns = dict(sorted(wanted, key=lambda entry: entry[1].role != "file"))
        self._unused = {
            index: text_of(title) or f"column {index + 1}"
            for index, title in enumerate(grid.header.line.cells)
            if index not in grid.header.columns
        }
        self._usual_width = statistics.median_high(len(line.cells) for line in grid.lines if any(line.cells))
        self._file_index = next(iter(self._columns))
        from_a_tool = self._file_index in grid.header.fallbacks
        self._resolve = listing.resolve_by_name if from_a_tool else listing.resolve
        self._has_scores = any(c.required and c.kind == "number" for c in grid.header.columns.values())

    def read(self) -> Sheet:
        header = self._grid.header
        rows, skipped = [], []
        above_header, in_other_table = True, False
        for line in self._grid.lines:
            names_a_file = text_of(line.cell(self._file_index)) in self._listing
            if not names_a_file and self._is_header(line):
                above_header, in_other_table = above_header and line != header.parts[0], False
            elif names_a_file:
                rows.append(self._row(line))
                in_other_table = False
            elif above_header or not any(line.cells):
                continue
            elif in_other_table or _begins_other_table(line):
                in_other_table = True
                skipped.append(line.where)
            elif self._is_filler(line) or self._is_note(line):
                skipped.append(line.where)
            else:
                rows.append(self._row(line))
        warnings = []
        if header.unknown:
            warnings.append(f"{header.line.where}: these columns are not used: {', '.join(header.unknown)}.")
        if skipped:
            others = f" and {len(skipped) - 1} more like it" if len(skipped) > 1 else ""
            warnings.append(f"Skipped {skipped[0]}{others}, holding only an id, a note, a legend or a sum.")
        return Sheet(rows, warnings, header.unknown, [column.name for column in header.columns.values()])

    def _is_header(self, line: GridRow) -> bool:
        """Sheets that were pasted together repeat their header."""
        header, other = self._grid.header, self._titles.read(line)
        if any(line.cells == part.cells for part in header.parts):
            return True
        if other.fit < header.fit and (other.missing or len(other.columns) < 2):
            return False
        if other.columns != self._titles.read(header.parts[0]).columns:
            raise InputError(
                f"{line.where} is a second header, unlike that of {header.line.where}. "
                "Put all the rows under one header."
            )
        return True

    def _is_filler(self, line: GridRow) -> bool:
        """Whether a line that names no file is only an id, a note or a sum."""
        if squash(text_of(line.cell(0))) in SUMMARIES:
            return True
        filled = [i for i, column in self._columns.items() if not is_empty(line.cell(i), column)]
        if filled == [self._file_index]:
            return self._labelled and sum(cell != "" for cell in line.cells) == 1
        return not filled or (filled == [0] and self._columns[0].role == "detail")

    def _is_note(self, line: GridRow) -> bool:
        """Among scores, a line with no file's name and no mark above 0, such as a withdrawn skater's."""
        file = text_of(line.cell(self._file_index))
        marks = (line.cell(i) for i, c in self._grid.header.columns.items() if c.role == "target")
        return (
            self._has_scores
            and (not squash(file) or file in self._titles)
            and not any(isinstance(cell, Broken) or re.search("[1-9]", text_of(cell)) for cell in marks)
        )

    def _row(self, line: GridRow) -> Row:
        cells = [(column, line.cell(index)) for index, column in self._columns.items()]
        row = _read_cells(line.where, cells, self._conventions, self._resolve, self._raggedness(line))
        unused = {title: text for i, title in self._unused.items() if (text := text_of(line.cell(i)))}
        return _with_named_in_titles(replace(row, unused=unused), cells, self._titles.columns)

    def _raggedness(self, line: GridRow) -> list[str]:
        """A delimiter inside an unquoted value shifts every later cell. Absent last cells are just empty."""
        width = len(self._grid.header.line.cells)
        shifted = any(line.cells[width:]) or len(line.cells) > max(width, self._usual_width)
        if self._grid.delimiter is None or not shifted:
            return []
        return [
            f"the row has {len(line.cells)} cells and the header {width}. "
            f"Put quotation marks around any value that holds {self._grid.delimiter!r}"
        ]


def read_values(where: str, given: Mapping[str, object], columns: Sequence[Column]) -> Row:
    """Values by column name, as a program or a command line gives them, read as a line of a CSV file is."""
    cells = [(column, str(given[column.name])) for column in columns if column.name in given]
    row = _read_cells(where, cells, Conventions(".", date_orders([])), str)
    return _with_named_in_titles(row, cells, columns)


def _with_named_in_titles(row: Row, cells: Sequence[tuple[Column, Cell]], columns: Sequence[Column]) -> Row:
    """A segment called "Ladies Short Program" also gives the discipline."""
    named = {}
    sources = {column.titles.also_in: column for column in columns if column.titles}
    for other, cell in cells:
        if (column := sources.get(other.name)) and not spelt_choice(text_of(cell), other):
            named[column.name] = choice_in_title(text_of(cell), column)
    return replace(row, values={name: value for name, value in named.items() if value} | row.values)


def _read_cells(
    where: str,
    cells: Sequence[tuple[Column, Cell]],
    conventions: Conventions,
    resolve_path: Callable[[str], str],
    other_problems: Sequence[str] = (),
) -> Row:
    values: Json = {}
    problems = []
    merged: dict[str, tuple[Column, Cell]] = {}
    for column, cell in cells:
        if column.name not in merged or is_empty(merged[column.name][1], column):
            merged[column.name] = column, cell
    for column, cell in merged.values():
        if isinstance(cell, Broken):
            problems.append(f"{column.name} {cell.reason}")
        elif is_empty(cell, column):
            if column.required:
                problems.append(f"{column.name} is empty. Fill it in, or delete the row")
        elif column.kind == "path":
            values[column.name] = text_of(cell)
            try:
                values[column.name] = resolve_path(text_of(cell))
            except ValueError as error:
                problems.append(str(error))
        else:
            try:
                if (value := conventions.read(cell, column)) is not None:
                    values[column.name] = value
            except ValueError as error:
                problems.append(f"{column.name} '{textwrap.shorten(text_of(cell), 80)}' {error}")
            except AmbiguousDate as readings:
                raise InputError(
                    f"{where}: the date '{text_of(cell)}' is ambiguous: it could be {readings}. "
                    "Write dates as year-month-day."
                ) from None
    problems += other_problems
    return Row(where, values, ". ".join(problems) + "." if problems else None)
