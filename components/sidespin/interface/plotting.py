"""One look for every plot, in which users' names stay plain text."""

import base64
import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK = "#1c2430"
MUTED = "#47505c"
RULE = "#c9cfd8"
WRONG_COLOUR = "#c0392b"
PALETTE = ("#1f5fbf", "#1b9e8a", "#8a4fbf", "#c2477a", "#6b8e23", "#4aa3df", "#8c6239", "#44505f")
"""For series that are not the challenger, the champion and the baseline."""
NARROW = 3.1
"""Inches. The report draws such a plot at about its size, one a row on a phone and three on a desktop."""
WIDE = 6.6
NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f]")

STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    # Left as text, names are drawn by the browser, which has fonts for every script.
    "svg.fonttype": "none",
    "svg.hashsalt": "sidespin",
    "font.size": 9,  # 12 px. Nothing may be smaller, or a phone would draw it below 11.
    "font.sans-serif": ["Helvetica Neue", "Arial", "Liberation Sans", "DejaVu Sans"],
    "text.color": INK,
    "axes.edgecolor": RULE,
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 9,
    "axes.titleweight": "bold",
    "axes.prop_cycle": f"cycler(color={PALETTE})",
    "xtick.color": RULE,
    "ytick.color": RULE,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "legend.frameon": False,
    "figure.constrained_layout.h_pad": 0.05,
    "figure.constrained_layout.w_pad": 0.05,
}


@contextmanager
def styled() -> Iterator[None]:
    """Needed while a figure is made, and again while it is saved, when its ticks are made."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def new_plot(title: str, height: float, width: float = NARROW) -> tuple[Figure, Axes]:
    """The title is the figure's, so that long names beside the axes do not push it over the edge."""
    figure = Figure(figsize=(width, height), layout="constrained")
    figure.suptitle(clipped(title, int(12 * width)), x=0.015, ha="left", size=9, weight="bold")
    return figure, figure.add_subplot()


def bar_plot(title: str, names: Sequence[str]) -> tuple[Figure, Axes]:
    """With a row for each name, from the top down, at the heights 0, 1 and so on."""
    figure, axes = new_plot(title, 0.7 + 0.24 * len(names))
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.locator_params(axis="x", nbins=3)
    return figure, axes


def draw_diagonal(axes: Axes) -> None:
    """The line on which the two axes agree, over one range for both."""
    low, high = min(*axes.get_xlim(), *axes.get_ylim()), max(*axes.get_xlim(), *axes.get_ylim())
    axes.plot([low, high], [low, high], color=RULE, linewidth=1, zorder=0)
    axes.set(xlim=(low, high), ylim=(low, high))


def clipped(name: str, length: int) -> str:
    """Shortened in the middle, as names often differ only in their year or event."""
    return name if len(name) <= length else f"{name[: (length - 1) // 2]}…{name[-(length // 2) :]}"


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
