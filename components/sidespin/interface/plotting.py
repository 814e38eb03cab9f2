"""One look for every plot, in which users' names stay plain text."""

import base64
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK = "#1c2430"
MUTED = "#5b6573"
RULE = "#c9cfd8"
PALETTE = ("#1f5fbf", "#1b9e8a", "#8a4fbf", "#c2477a", "#6b8e23", "#4aa3df", "#8c6239", "#44505f")
"""For series that are not the challenger, the champion and the baseline."""
WIDTH = 9.0
NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f]")

STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    # Left as text, names are drawn by the browser, which has fonts for every script.
    "svg.fonttype": "none",
    "svg.hashsalt": "sidespin",
    "font.size": 9,
    "font.sans-serif": ["Helvetica Neue", "Arial", "Liberation Sans", "DejaVu Sans"],
    "text.color": INK,
    "axes.edgecolor": RULE,
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.prop_cycle": f"cycler(color={PALETTE})",
    "xtick.color": RULE,
    "ytick.color": RULE,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "legend.frameon": False,
    "figure.constrained_layout.h_pad": 0.08,
    "figure.constrained_layout.w_pad": 0.08,
}


@contextmanager
def styled() -> Iterator[None]:
    """Needed while a figure is made, and again while it is saved, when its ticks are made."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def grid_of(count: int, columns: int, row_height: float) -> tuple[Figure, list[Axes]]:
    """A figure of the page's width with `count` plots."""
    rows = -(-count // columns)
    figure = Figure(figsize=(WIDTH, rows * row_height), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def draw_diagonal(axes: Axes) -> None:
    """The line on which the two axes agree, over one range for both."""
    low, high = min(*axes.get_xlim(), *axes.get_ylim()), max(*axes.get_xlim(), *axes.get_ylim())
    axes.plot([low, high], [low, high], color=RULE, linewidth=1, zorder=0)
    axes.set(xlim=(low, high), ylim=(low, high))


def clipped(name: str, length: int) -> str:
    return name if len(name) <= length else name[: length - 1] + "…"


@styled()
def save(figure: Figure, path: Path) -> None:
    figure.savefig(path, dpi=150)


@styled()
def data_uri(figure: Figure) -> str:
    """As an image, a plot can neither run anything nor clash with another's styles."""
    svg = io.StringIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return (
        "data:image/svg+xml;base64," + base64.b64encode(NOT_IN_XML.sub("", svg.getvalue()).encode()).decode()
    )
