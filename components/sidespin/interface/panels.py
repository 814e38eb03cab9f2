"""The tables and panels in which a sport shows its answers."""

from __future__ import annotations

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from sidespin_models.interface import Json


CHALLENGER_COLOUR = "#1f5fbf"
CHAMPION_COLOUR = "#c77700"
BASELINE_COLOUR = "#7a828c"


@dataclass(frozen=True)
class Table:
    """Cells are shown as text, never as markup. Floats are rounded for display."""

    header: Sequence[str]
    rows: Sequence[Sequence[str | int | float | None]]
    title: str = ""
    totals: Table | None = None
    """What the rows add up to. The terminal shows it below them."""

    @classmethod
    def of(cls, columns: Sequence[str], rows: Sequence[Json], title: str) -> Table:
        """Those of the columns that any row has."""
        header = [name for name in columns if any(name in row for row in rows)]
        return cls(header, [[row.get(name) for name in header] for row in rows], title)


@dataclass(frozen=True)
class Panel:
    title: str
    caption: str
    """How to read it, in a sentence or two."""
    figures: Sequence[Figure] = ()
    """Made by `plotting.new_plot`. A phone leaves out a wide one, so a table must say as much."""
    tables: Sequence[Table] = ()


FORMULA_STARTS = ("=", "+", "-", "@")


def write_csv(table: Table, path: Path) -> None:
    # Without the byte-order mark, Excel garbles accents.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        # Quoted text stays one cell even where the spreadsheet splits at semicolons.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([_inert(cell) for cell in row] for row in (table.header, *table.rows))


def _inert(cell: str | float | None) -> str | float | None:
    if isinstance(cell, float):
        return round(cell, 4)
    if isinstance(cell, str) and cell.lstrip().startswith(FORMULA_STARTS):
        return f"'{cell}"
    return cell
