"""What a sport contributes to the report."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CHALLENGER_COLOUR = "#1f5fbf"
CHAMPION_COLOUR = "#c77700"
BASELINE_COLOUR = "#7a828c"


@dataclass(frozen=True)
class Table:
    """Cells are shown as text, never as markup. Floats are rounded for display."""

    header: Sequence[str]
    rows: Sequence[Sequence[str | int | float | None]]
    title: str = ""


@dataclass(frozen=True)
class Panel:
    title: str
    caption: str
    """How to read it, in a sentence or two."""
    figure: Figure | None = None
    """Made with `Figure(layout="constrained")`, not pyplot, about 9 inches wide; the report styles it."""
    tables: Sequence[Table] = ()
