"""The plots of named strokes."""

from collections import Counter
from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import PercentFormatter

from sidespin.interface.panels import CHALLENGER_COLOUR
from sidespin.interface.plotting import INK, WIDTH, clipped, draw_diagonal, grid_of, styled
from sidespin.sports.strokes.metrics import CONFIDENCE_BINS, Classifications

WRONG_COLOUR = "#c0392b"
MEMBER_COLOUR = "#a9c1e6"


@styled()
def confusions(classified: Classifications, coarser: Mapping[str, Classifications]) -> Figure:
    """The full matrix, above a small one for each coarser level."""
    classes = len({*classified.y_true, *classified.y_pred})
    heights = [min(2.0 + 0.28 * classes, 6.8), *([2.9] if coarser else [])]
    figure = Figure(figsize=(WIDTH, sum(heights)), layout="constrained")
    bands = figure.subfigures(len(heights), 1, height_ratios=heights, squeeze=False)[:, 0]
    _matrix(bands[0].add_subplot(box_aspect=0.7, anchor="W"), "Stroke", classified)
    for place, (title, level) in enumerate(coarser.items(), 1):
        _matrix(bands[1].add_subplot(1, len(coarser), place), title, level)
    return figure


def _matrix(axes: Axes, title: str, classified: Classifications) -> None:
    labels = sorted({*classified.y_true, *classified.y_pred})
    clips = Counter(classified.y_true)
    cells, colours = [], []
    for (truth, predicted), count in Counter(zip(classified.y_true, classified.y_pred, strict=True)).items():
        x, y, share = labels.index(predicted), labels.index(truth), count / clips[truth]
        cells.append(Rectangle((x - 0.47, y - 0.47), 0.94, 0.94))
        colours.append(to_rgba(CHALLENGER_COLOUR if x == y else WRONG_COLOUR, 0.1 + 0.9 * share))
        ink = "white" if share > 0.55 else INK
        axes.text(x, y, str(count), ha="center", va="center", color=ink, fontsize=8, in_layout=False)
    axes.add_collection(PatchCollection(cells, facecolors=colours, linewidths=0))
    names = [clipped(label, 28) for label in labels]
    axes.set_xticks(range(len(labels)), names, rotation=35, ha="right", rotation_mode="anchor", fontsize=8)
    axes.set_yticks(range(len(labels)), names, fontsize=8)
    axes.set(xlim=(-0.5, len(labels) - 0.5), ylim=(len(labels) - 0.5, -0.5), facecolor="#f7f8fa")
    axes.set_title(f"{title}: {classified.hits.mean():.0%}")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


@styled()
def accuracies(members: Mapping[str, Classifications]) -> Figure:
    """The first is the ensemble."""
    figure, [axes] = grid_of(1, columns=1, row_height=0.5 + 0.28 * len(members))
    accuracy = [classified.hits.mean() for classified in members.values()]
    colours = [CHALLENGER_COLOUR] + [MEMBER_COLOUR] * (len(members) - 1)
    axes.bar_label(axes.barh(list(members), accuracy, color=colours, height=0.7), fmt="{:.1%}", padding=4)
    axes.set(xlim=(0, 1), ylim=(len(members) - 0.4, -0.6))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return figure


@styled()
def calibration(classified: Classifications) -> Figure:
    figure, [curve, histogram] = grid_of(2, columns=2, row_height=3.0)
    clips, confidence, accuracy = classified.reliability()
    curve.plot(confidence, accuracy, linewidth=1)
    curve.scatter(confidence, accuracy, s=15 + 150 * clips / clips.sum(), clip_on=False, zorder=3)
    curve.set(title="How often it is right", xlabel="Confidence", ylabel="Accuracy", xlim=(0, 1), ylim=(0, 1))
    draw_diagonal(curve)
    curve.yaxis.set_major_formatter(PercentFormatter(1))
    histogram.hist(classified.confidences, CONFIDENCE_BINS, range=(0, 1), rwidth=0.9, color=MEMBER_COLOUR)
    histogram.set(title="How sure it is", xlabel="Confidence", ylabel="Clips", xlim=(0, 1))
    histogram.locator_params(axis="y", integer=True)
    for axes in (curve, histogram):
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    return figure
