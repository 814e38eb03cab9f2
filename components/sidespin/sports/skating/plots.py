"""The plots of skating scores."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sidespin.interface.plotting import MUTED, clipped, draw_diagonal, grid_of, styled
from sidespin.interface.samples import grouped
from sidespin.sports.skating.metrics import ScoredRoutine, event_of
from sidespin_models.skating.prediction import RoutinePrediction
from sidespin_models.skating.sample import RoutineScores

SCORES = ("tes", "pcs")
MAX_EVENTS = 6


@styled()
def scatter(scored: Sequence[ScoredRoutine]) -> Figure:
    figure, plots = grid_of(2, columns=2, row_height=3.8)
    kinds = grouped(scored, lambda one: " ".join(event_of(one.details)).strip() or "not stated")
    for axes, score in zip(plots, SCORES, strict=True):
        for kind in sorted(kinds):
            judged = [getattr(one.targets, score) for one in kinds[kind]]
            predicted = [getattr(one.answer.scores, score) for one in kinds[kind]]
            axes.scatter(judged, predicted, s=22, alpha=0.7, linewidths=0, label=kind)
        draw_diagonal(axes)
        axes.set(title=score.upper(), xlabel="Judges", ylabel="Model")
    if len(kinds) > 1:
        plots[0].legend(loc="upper left")
    return figure


@styled()
def standings(events: Mapping[str, tuple[Sequence[int], Sequence[int]]]) -> Figure:
    """Judged against predicted places, in the largest events."""
    largest = sorted(events, key=lambda name: -len(events[name][0]))[:MAX_EVENTS]
    shown = [name for name in events if name in largest]
    figure, plots = grid_of(len(shown), columns=3, row_height=2.5)
    for axes, name in zip(plots, shown, strict=True):
        judged, predicted = events[name]
        axes.scatter(judged, predicted, s=22, linewidths=0)
        axes.set(xlim=(0.4, len(judged) + 0.6), ylim=(0.4, len(judged) + 0.6))
        draw_diagonal(axes)
        axes.locator_params(integer=True, min_n_ticks=1, nbins=6)
        axes.set(title=clipped(name, 34), xlabel="Place", ylabel="Predicted place")
    return figure


@styled()
def timelines(routines: Sequence[tuple[str, RoutinePrediction, RoutineScores | None]]) -> Figure:
    """Each is a title, an answer, and the judges' scores if they are known."""
    figure, plots = grid_of(len(routines), columns=1, row_height=1.9)
    for axes, (title, answer, judged) in zip(plots, routines, strict=True):
        clips = answer.timeline
        timed = all(clip.start is not None for clip in clips)
        positions = [clip.clip if clip.start is None else clip.start for clip in clips]
        for score in SCORES:
            label = f"{score.upper()} {getattr(answer.scores, score):.2f}"
            if judged:
                label += f" (judges {getattr(judged, score):.2f})"
            points = [getattr(clip, score) for clip in clips]
            axes.plot(positions, points, marker="o" if len(clips) < 30 else None, markersize=3, label=label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.set(title=clipped(title, 48), xlabel="Seconds" if timed else "Clip", ylabel="Points")
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0, labelcolor=MUTED)
    return figure
