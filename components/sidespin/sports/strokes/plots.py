"""The plots of named strokes."""

from collections import Counter
from collections.abc import Mapping

from matplotlib.collections import PatchCollection
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import PercentFormatter

from sidespin.interface.panels import CHALLENGER_COLOUR
from sidespin.interface.plotting import (
    INK,
    NARROW,
    WIDE,
    WRONG_COLOUR,
    bar_plot,
    clipped,
    draw_diagonal,
    new_plot,
    styled,
)
from sidespin.sports.strokes.metrics import CONFIDENCE_BINS, Classifications

MEMBER_COLOUR = "#7fa3d9"
NARROW_CLASSES = 7
"""A matrix of more classes cannot be read on a phone."""


@styled()
def confusion(title: str, classified: Classifications) -> Figure:
    labels = sorted({*classified.y_true, *classified.y_pred})
    narrow = len(labels) <= NARROW_CLASSES
    names = [clipped(label, 22 if narrow else 28) for label in labels]
    height = 0.9 + 0.045 * max(map(len, names)) + 0.22 * max(len(labels), 4)
    figure, axes = new_plot(
        f"{title}: {classified.hits.mean():.0%} right", height, NARROW if narrow else WIDE
    )
    clips = Counter(classified.y_true)
    cells, colours = [], []
    for (truth, predicted), count in Counter(zip(classified.y_true, classified.y_pred, strict=True)).items():
        x, y, share = labels.index(predicted), labels.index(truth), count / clips[truth]
        cells.append(Rectangle((x - 0.47, y - 0.47), 0.94, 0.94))
        colours.append(to_rgba(CHALLENGER_COLOUR if x == y else WRONG_COLOUR, 0.1 + 0.9 * share))
        ink = "white" if share > 0.55 else INK
        axes.text(x, y, str(count), ha="center", va="center", color=ink, in_layout=False)
    axes.add_collection(PatchCollection(cells, facecolors=colours, linewidths=0))
    axes.set_xticks(range(len(labels)), names, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(labels)), names)
    axes.set(xlim=(-0.5, len(labels) - 0.5), ylim=(len(labels) - 0.5, -0.5), facecolor="#f7f8fa")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure


@styled()
def accuracies(members: Mapping[str, Classifications]) -> Figure:
    """The first is the ensemble."""
    figure, axes = bar_plot("Accuracy", [clipped(name, 26) for name in members])
    accuracy = [classified.hits.mean() for classified in members.values()]
    colours = [CHALLENGER_COLOUR] + [MEMBER_COLOUR] * (len(members) - 1)
    bars = axes.barh(range(len(members)), accuracy, color=colours, height=0.7)
    axes.bar_label(bars, fmt="{:.0%}", padding=3)
    axes.set(xlim=(0, 1.4), xticks=[])
    axes.spines["bottom"].set_visible(False)
    return figure


@styled()
def calibration(classified: Classifications) -> list[Figure]:
    reliability, curve = new_plot("How often it is right", 2.7)
    clips, confidence, accuracy = classified.reliability()
    curve.plot(confidence, accuracy, linewidth=1)
    curve.scatter(confidence, accuracy, s=15 + 150 * clips / clips.sum(), clip_on=False, zorder=3)
    curve.set(ylabel="Accuracy", xlim=(0, 1), ylim=(0, 1))
    draw_diagonal(curve)
    curve.yaxis.set_major_formatter(PercentFormatter(1))
    spread, histogram = new_plot("How often it is that sure", 2.7)
    histogram.hist(classified.confidences, CONFIDENCE_BINS, range=(0, 1), rwidth=0.9, color=MEMBER_COLOUR)
    histogram.set(ylabel="Strokes")
    histogram.locator_params(axis="y", integer=True)
    for axes in (curve, histogram):
        axes.set(xlabel="How sure it is", xlim=(0, 1))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    return [reliability, spread]
