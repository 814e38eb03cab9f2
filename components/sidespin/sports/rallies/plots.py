"""The plots of found strokes."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from sidespin.interface.panels import CHALLENGER_COLOUR, CHAMPION_COLOUR
from sidespin.interface.plotting import INK, MUTED, RULE, WRONG_COLOUR, clipped, new_plot, styled
from sidespin.sports.rallies.listing import clock, counted, names_by_side
from sidespin.sports.rallies.metrics import Matches, ScoredVideo
from sidespin_models.rallies.matching import TOLERANCE, match_times
from sidespin_models.rallies.prediction import RallyPrediction

_FURTHEST = 0.3
"""Seconds. A stroke that is further from a label is likely the next one."""
_EXCERPT_SECONDS = 12
_LINE_SECONDS, _MOST_LINES = 120, 30
"""A long video's timeline wraps like text, so that its strokes stay apart."""


@styled()
def timing(scored: Sequence[ScoredVideo]) -> Figure:
    offsets = []
    for video in scored:
        found, labelled = ([one.time for one in each.strokes] for each in (video.answer, video.targets))
        offsets += [
            found[ours] - labelled[theirs] for ours, theirs in match_times(found, labelled, _FURTHEST)
        ]
    figure, axes = new_plot("How far off it is", 2.5)
    axes.axvspan(-TOLERANCE, TOLERANCE, color=RULE, alpha=0.4, linewidth=0)
    axes.hist(offsets, 15, range=(-_FURTHEST, _FURTHEST), rwidth=0.9, color=CHALLENGER_COLOUR)
    axes.set(xlabel="Seconds after the label", ylabel="Strokes")
    axes.locator_params(axis="y", integer=True)
    return figure


@styled()
def confidence(matches: Matches) -> Figure:
    figure, axes = new_plot("How sure it is", 2.5)
    values = [[ours.confidence for ours, _ in matches.hits], [one.confidence for one in matches.false]]
    colours = [CHALLENGER_COLOUR, WRONG_COLOUR]
    axes.hist(values, 10, range=(0, 1), stacked=True, rwidth=0.9, color=colours, label=["true", "false"])
    axes.set(xlabel="Confidence", ylabel="Strokes", xlim=(0, 1))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.locator_params(axis="y", integer=True)
    axes.legend(loc="upper left", handlelength=1)
    return figure


@styled()
def against_labels(video: ScoredVideo) -> Figure:
    figure, axes = new_plot(f"{video.competition}/{video.video}", 1.7)
    matches = Matches.of(video)
    rows = {
        "missed": ([one.time for one in matches.missed], INK),
        "found": ([ours.time for ours, _ in matches.hits], CHALLENGER_COLOUR),
        "false": ([one.time for one in matches.false], WRONG_COLOUR),
    }
    start = max(min((time for times, _ in rows.values() for time in times), default=0) - 1, 0)
    end = max(min(start + _EXCERPT_SECONDS, video.answer.seconds), start + 1)
    for height, (times, colour) in enumerate(rows.values()):
        axes.vlines(
            [time for time in times if time <= end], height - 0.35, height + 0.35, colour, linewidth=2
        )
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set(xlim=(start, end), ylim=(len(rows) - 0.5, -0.5), xlabel="Seconds")
    axes.tick_params(axis="y", length=0)
    return figure


@styled()
def timelines(videos: Sequence[tuple[str, RallyPrediction]]) -> Figure:
    """One picture of them all, for a file. A stroke is a tick as long as the model is sure."""
    total = sum(answer.seconds for _, answer in videos)
    width = _LINE_SECONDS * math.ceil(total / (_LINE_SECONDS * _MOST_LINES) or 1)
    lines = [
        (name, answer, start) for name, answer in videos for start in np.arange(0, answer.seconds or 1, width)
    ]
    figure = Figure(figsize=(10, 0.85 * len(lines) + 0.45 * len(videos)), layout="constrained")
    for axes, (name, answer, start) in zip(
        figure.subplots(len(lines), squeeze=False)[:, 0], lines, strict=True
    ):
        _draw_line(axes, answer, start, start + min(width, answer.seconds or 1))
        if start == 0:
            counts = [f"{side} {names.total()}" for side, names in names_by_side(answer.strokes).items()]
            rallies = counted(len(answer.rallies), "rally", "rallies")
            axes.set_title(clipped(name, 60))
            axes.set_title(", ".join([rallies, *counts]), loc="right", weight="normal", color=MUTED)
    return figure


def _draw_line(axes: Axes, answer: RallyPrediction, start: float, end: float) -> None:
    sides = names_by_side(answer.strokes)
    for pair, sign, colour in (
        (("left", "near"), 1, CHALLENGER_COLOUR),
        (("right", "far"), -1, CHAMPION_COLOUR),
    ):
        strokes = [one for one in answer.strokes if one.side in pair and start <= one.time <= end]
        axes.vlines([one.time for one in strokes], 0, [sign * one.confidence for one in strokes], colour)
        name = " or ".join(side for side in pair if side in sides)
        axes.text(
            -0.008, 0.5 + sign / 4, name, transform=axes.transAxes, ha="right", va="center", color=colour
        )
    for rally in answer.rallies:
        if rally[0].time <= end and rally[-1].time >= start:
            axes.axvspan(
                rally[0].time - 0.3, rally[-1].time + 0.3, color=RULE, alpha=0.4, linewidth=0, zorder=0
            )
    axes.hlines(0, start, min(end, answer.seconds), RULE, linewidth=0.8)
    axes.set(xlim=(start, end), ylim=(-1.1, 1.1), yticks=[])
    axes.spines[:].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(12, steps=[1, 2, 3, 6, 10], integer=True, min_n_ticks=1))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda seconds, _: clock(seconds)))
