"""The plots of skating scores."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sidespin.interface.plotting import MUTED, clipped, draw_diagonal, new_plot, styled
from sidespin.interface.samples import grouped
from sidespin.sports.skating.metrics import ScoredRoutine, event_of
from sidespin_models.skating.prediction import RoutinePrediction
from sidespin_models.skating.sample import RoutineScores

SCORES = ("tes", "pcs")
MAX_EVENTS = 6

Timeline = tuple[str, RoutinePrediction, RoutineScores | None]
"""A title, an answer, and the judges' scores if they are known."""


@styled()
def scatter(scored: Sequence[ScoredRoutine]) -> list[Figure]:
    kinds = grouped(scored, lambda one: " ".join(event_of(one.details)).strip() or "not stated")
    legend_rows = -(-len(kinds) // 2) if len(kinds) > 1 else 0
    figures = []
    for score in SCORES:
        figure, axes = new_plot(score.upper(), 3.0 + 0.2 * legend_rows)
        for kind in sorted(kinds):
            judged = [getattr(one.targets, score) for one in kinds[kind]]
            predicted = [getattr(one.answer.scores, score) for one in kinds[kind]]
            axes.scatter(judged, predicted, s=18, alpha=0.7, linewidths=0, label=clipped(kind, 16))
        draw_diagonal(axes)
        axes.set(xlabel="Judges", ylabel="Model")
        if legend_rows:
            figure.legend(loc="outside lower center", ncols=2, handletextpad=0, columnspacing=0.5)
        figures.append(figure)
    return figures


@styled()
def standings(events: Mapping[str, tuple[Sequence[int], Sequence[int]]]) -> list[Figure]:
    """Judged against predicted places, in the largest events."""
    largest = sorted(events, key=lambda name: -len(events[name][0]))[:MAX_EVENTS]
    figures = []
    for name, (judged, predicted) in events.items():
        if name in largest:
            figure, axes = new_plot(name, 2.5)
            axes.scatter(judged, predicted, s=22, linewidths=0)
            axes.set(xlim=(0.4, len(judged) + 0.6), ylim=(0.4, len(judged) + 0.6))
            draw_diagonal(axes)
            axes.locator_params(integer=True, min_n_ticks=1, nbins=6)
            axes.set(xlabel="Judges' place", ylabel="Model's place")
            figures.append(figure)
    return figures


@styled()
def timeline(routine: Timeline) -> Figure:
    figure, axes = new_plot(routine[0], 2.4)
    _draw_timeline(axes, routine)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0, labelcolor=MUTED)
    return figure


@styled()
def timelines(routines: Sequence[Timeline]) -> Figure:
    """One picture of them all, for a file."""
    figure = Figure(figsize=(9, 1.9 * len(routines)), layout="constrained")
    for axes, routine in zip(figure.subplots(len(routines), squeeze=False)[:, 0], routines, strict=True):
        _draw_timeline(axes, routine)
        axes.set_title(clipped(routine[0], 48))
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0, labelcolor=MUTED)
    return figure


def _draw_timeline(axes: Axes, routine: Timeline) -> None:
    _, answer, judged = routine
    clips = answer.timeline
    timed = all(clip.start is not None for clip in clips)
    positions = [clip.clip if clip.start is None else clip.start for clip in clips]
    for score in SCORES:
        label = f"{score.upper()} {getattr(answer.scores, score):.2f}"
        if judged:
            label += f" (judges {getattr(judged, score):.2f})"
        points = [getattr(clip, score) for clip in clips]
        axes.plot(positions, points, marker="o" if len(clips) < 30 else None, markersize=3, label=label)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    axes.set(xlabel="Seconds" if timed else "Clip", ylabel="Points")
