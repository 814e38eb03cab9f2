"""The report's plots that are the same for every sport."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from sidespin.evaluation.track_record import CompetitionRecord
from sidespin.interface.panels import BASELINE_COLOUR, CHALLENGER_COLOUR, CHAMPION_COLOUR
from sidespin.interface.plotting import MUTED, PALETTE, RULE, clipped, grid_of, styled

MAX_NAMED_COMPETITIONS = 45
MAX_CURVES = 9
ALERT_COLOUR = "#b92d24"


@styled()
def track_record(rows: Sequence[CompetitionRecord]) -> Figure | None:
    """Loss above bias, by competition. A line marks each change of the live version."""
    if not rows:
        return None
    figure, (losses, biases) = grid_of(2, columns=1, row_height=1.9)
    places, colours = range(len(rows)), [ALERT_COLOUR if row.alerts else CHAMPION_COLOUR for row in rows]
    losses.bar(places, [row.loss for row in rows], width=0.6, color=colours)
    biases.bar(places, [row.bias for row in rows], width=0.6, color=colours)
    biases.axhline(0, color=MUTED, linewidth=0.8)
    for place, row in enumerate(rows):
        if row.alerts:
            losses.annotate("alert", (place, row.loss), ha="center", va="bottom", color=ALERT_COLOUR)
        if not place or row.version != rows[place - 1].version:
            losses.axvline(place - 0.5, color=RULE, linewidth=1)
            above = losses.get_xaxis_transform()
            losses.text(place - 0.45, 1, f"v{row.version}", transform=above, color=MUTED, va="bottom", size=8)
    for axes, title in ((losses, "Loss"), (biases, "Bias")):
        axes.margins(y=0.15)
        axes.set(xlim=(-0.5, max(len(rows), 8) - 0.5), xticks=[], ylabel=title)
    names = [clipped(row.competition, 22) for row in rows]
    biases.set_xticks(places, names, rotation=45, ha="right", rotation_mode="anchor", fontsize=8)
    return figure


@styled()
def feature_drift(drift: Mapping[str, Mapping[str, float]]) -> Figure | None:
    if not any(drift.values()):
        return None
    figure, [axes] = grid_of(1, columns=1, row_height=2.6)
    names: list[str] = []
    for part, colour in (("train", BASELINE_COLOUR), ("test", CHALLENGER_COLOUR)):
        distances = drift.get(part, {})
        places = range(len(names), len(names) + len(distances))
        axes.scatter(places, list(distances.values()), s=26, color=colour, label=part.capitalize())
        names += [clipped(name, 22) for name in distances]
    named = names if len(names) <= MAX_NAMED_COMPETITIONS else []
    axes.set_xticks(range(len(named)), named, rotation=45, ha="right", rotation_mode="anchor", fontsize=8)
    axes.set(xlim=(-0.6, len(names) - 0.4), ylim=(0, 1.1 * axes.get_ylim()[1]), ylabel="RMS z-score")
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1.04), ncols=2, frameon=True, edgecolor=RULE)
    return figure


@styled()
def learning_curves(curves: Mapping[str, Mapping[int, Mapping[str, float]]]) -> Figure | None:
    """A plot per member, from curves named `<fit>/<member>`."""
    members: dict[str, dict[str, Mapping[int, Mapping[str, float]]]] = {}
    for name, epochs in curves.items():
        fit, _, member = name.partition("/")
        if epochs:
            members.setdefault(member, {})[fit] = epochs
    shown = sorted(members)[:MAX_CURVES]
    if not shown:
        return None
    figure, plots = grid_of(len(shown), columns=min(len(shown), 3), row_height=2.3)
    lines = {}
    for axes, member in zip(plots, shown, strict=True):
        for fit, epochs in members[member].items():
            for part, colour in zip(("train", "validation"), PALETTE, strict=False):
                points = sorted(
                    (n, row[f"{part}_loss"]) for n, row in epochs.items() if f"{part}_loss" in row
                )
                if points:
                    style = ("-" if fit == "measured" else ":") + ("o" if len(points) == 1 else "")
                    [lines[f"{part}, {fit}"]] = axes.plot(*zip(*points, strict=True), style, color=colour)
        axes.locator_params(integer=True, min_n_ticks=1, nbins=5, axis="x")
        axes.set(title=clipped(member.replace("_", " "), 30), xlabel="Epoch", ylabel="Loss")
    figure.legend(list(lines.values()), list(lines), loc="outside upper right", ncols=4)
    return figure
