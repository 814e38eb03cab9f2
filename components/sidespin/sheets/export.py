"""Writes a table as a CSV file that is safe to open in a spreadsheet."""

import csv
from pathlib import Path

from sidespin.interface.panels import Table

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
