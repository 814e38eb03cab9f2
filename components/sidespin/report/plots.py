"""The report's plots that are the same for every sport."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from sidespin.evaluation.track_record import CompetitionRecord
from sidespin.interface.panels import BASELINE_COLOUR, CHALLENGER_COLOUR, CHAMPION_COLOUR
from sidespin.interface.plotting import MUTED, PALETTE, bar_plot, clipped, new_plot, styled

MAX_NAME = 20
"""Characters beside a bar."""
MAX_CURVES = 9
ALERT_COLOUR = "#b92d24"


@styled()
def track_record(rows: Sequence[CompetitionRecord]) -> list[Figure]:
    """Loss and bias, by competition."""
    if not rows:
        return []
    names = [f"{clipped(row.competition, MAX_NAME - 4)} v{row.version}" for row in rows]
    colours = [ALERT_COLOUR if row.alerts else CHAMPION_COLOUR for row in rows]
    losses, axes = bar_plot("Loss", names)
    bars = axes.barh(range(len(rows)), [row.loss for row in rows], height=0.6, color=colours)
    axes.bar_label(bars, ["alert" if row.alerts else "" for row in rows], padding=3, color=ALERT_COLOUR)
    axes.margins(x=0.3)
    biases, axes = bar_plot("Bias", names)
    axes.barh(range(len(rows)), [row.bias for row in rows], height=0.6, color=colours)
    axes.axvline(0, color=MUTED, linewidth=0.8)
    return [losses, biases]


@styled()
def feature_drift(drift: Mapping[str, Mapping[str, float]]) -> list[Figure]:
    """One row for all training competitions, and one for each test competition."""
    if not any(drift.values()):
        return []
    train, test = drift.get("train", {}), drift.get("test", {})
    figure, axes = bar_plot("Drift", ["Those trained on", *(clipped(name, MAX_NAME) for name in test)])
    axes.scatter(list(train.values()), [0] * len(train), s=26, color=BASELINE_COLOUR, alpha=0.6, linewidths=0)
    axes.scatter(list(test.values()), range(1, len(test) + 1), s=26, color=CHALLENGER_COLOUR)
    axes.set_xlim(0, 1.1 * axes.get_xlim()[1])
    return [figure]


@styled()
def learning_curves(curves: Mapping[str, Mapping[int, Mapping[str, float]]]) -> list[Figure]:
    """A plot per member, from curves named `<fit>/<member>`."""
    members: dict[str, dict[str, Mapping[int, Mapping[str, float]]]] = {}
    for name, epochs in curves.items():
        fit, _, member = name.partition("/")
        if epochs:
            members.setdefault(member, {})[fit] = epochs
    return [_learning_curve(member, members[member]) for member in sorted(members)[:MAX_CURVES]]


def _learning_curve(member: str, fits: Mapping[str, Mapping[int, Mapping[str, float]]]) -> Figure:
    figure, axes = new_plot(member.replace("_", " "), 2.4)
    for fit, epochs in fits.items():
        for part, colour in zip(("train", "validation"), PALETTE, strict=False):
            points = sorted((n, row[f"{part}_loss"]) for n, row in epochs.items() if f"{part}_loss" in row)
            if points:
                style = ("-" if fit == "measured" else ":") + ("o" if len(points) == 1 else "")
                label = part if fit == "measured" else f"{part}, {fit}"
                axes.plot(*zip(*points, strict=True), style, color=colour, label=label)
    axes.locator_params(integer=True, min_n_ticks=1, nbins=5, axis="x")
    axes.set(xlabel="Passes through the data", ylabel="Training objective")
    if axes.lines:
        axes.legend(loc="upper right")
    return figure
