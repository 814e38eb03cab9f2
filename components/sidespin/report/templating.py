"""The report's templates, with the filters that they use. Users' text is escaped."""

import math
import re
from functools import cache

import jinja2
import yaml

from sidespin.interface.panels import Table

NOT_A_NUMBER = "\N{EN DASH}"
PHONE_COLUMNS = 4
"""As many short cells as fit side by side on a phone."""
SHORT_CELL = 22
"""Characters."""
_COMMAND = re.compile(r"`(sidespin [^`]*)`")


@cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sidespin.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"shown": _shown, "yaml": _yaml, "split_at_commands": _COMMAND.split}
    environment.filters |= {"counted": _counted, "numeric_columns": _numeric_columns}
    environment.tests |= {"finite": math.isfinite, "short": _is_short, "broad": _is_broad}
    return environment


def _shown(cell: str | float | None) -> str:
    if cell is None or (isinstance(cell, float) and not math.isfinite(cell)):
        return NOT_A_NUMBER
    if isinstance(cell, float):
        return f"{cell:.3f}" if abs(cell) < 2 else f"{cell:,.2f}"
    return str(cell)


def _is_short(cell: str | float | None) -> bool:
    return len(_shown(cell)) < SHORT_CELL


def _is_broad(table: Table) -> bool:
    """Whether a phone has to stack each row's cells."""
    return len(table.header) > PHONE_COLUMNS or len(_numeric_columns(table)) < len(table.header) - 1


def _numeric_columns(table: Table) -> list[int]:
    """The columns to align right."""
    return [
        index
        for index, column in enumerate(zip(*table.rows, strict=True))
        if index and all(not isinstance(cell, str) or re.fullmatch(r"[-+]?[\d.]+%?", cell) for cell in column)
    ]


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _yaml(settings: object) -> str:
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
