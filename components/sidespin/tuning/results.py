"""What a search has found, and how far that can be believed."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import yaml
from pydantic import BaseModel

from sidespin.evaluation.statistics import t_bounds
from sidespin.runs.records import FoldScore
from sidespin.tuning.search import Search
from sidespin.tuning.space import Trial, nested
from sidespin_models.interface import Json

_MISSED = 0.05
"""How often an interval may miss the truth."""


class TrialResult(BaseModel, frozen=True):
    number: int
    """0 is today's settings."""
    settings: Json
    """The searched ones, by dotted key."""
    loss: float | None = None
    """The mean over competitions."""
    metrics: dict[str, float] = {}
    """The means over folds."""
    error: str | None = None

    @classmethod
    def of(cls, search: Search, trial: Trial, scores: Sequence[FoldScore]) -> Self:
        if not search.is_finished(scores):
            return cls(number=trial.number, settings=trial.settings, error="Its worker failed.")
        if error := scores[-1].error:
            return cls(number=trial.number, settings=trial.settings, error=error)
        names = dict.fromkeys(name for score in scores for name in score.metrics)
        return cls(
            number=trial.number,
            settings=trial.settings,
            loss=float(np.mean([loss for score in scores for loss in score.losses.values()])),
            metrics={x: float(np.mean([s.metrics[x] for s in scores if x in s.metrics])) for x in names},
        )


class Difference(BaseModel, frozen=True):
    """The best trial's loss less that of today's settings, paired by competition. Below 0 is better."""

    mean: float
    interval: tuple[float, float]
    """95%, had this been the only trial."""
    adjusted_interval: tuple[float, float]
    """95%, although it is the best of many (Bonferroni)."""
    expected: float
    """What choosing on the other folds gains on each fold, which the choice has not seen."""

    @property
    def is_gain(self) -> bool:
        """`expected` alone would be below zero for half of the searches in which no trial is better."""
        return self.adjusted_interval[1] < 0 or max(self.interval[1], self.expected) < 0

    @classmethod
    def of_best(cls, losses: np.ndarray, folds: np.ndarray) -> Self:
        """`losses` is `[trials, competitions]`, today's first. `folds` gives each competition's fold."""
        differences = losses - losses[0]
        best, held_out = differences[differences.mean(1).argmin()], np.empty(len(folds))
        for fold in np.unique(folds):
            chosen = differences[:, folds != fold].mean(1).argmin()
            held_out[folds == fold] = differences[chosen, folds == fold]
        return cls(
            mean=best.mean(),
            interval=t_bounds(best, 1 - _MISSED / 2),
            adjusted_interval=t_bounds(best, 1 - _MISSED / 2 / max(1, len(losses) - 1)),
            expected=held_out.mean(),
        )


class TuningResult(BaseModel, frozen=True):
    sport: str
    best: Json
    """The searched settings of the best trial, nested as in sidespin.yaml."""
    best_trial: int
    difference: Difference
    message: str
    trials: list[TrialResult]
    folds: list[list[str]]
    """The competitions that each fold is scored on."""
    samples: int
    mlflow_run: str | None
    mlflow_url: str | None

    @classmethod
    def of(cls, search: Search) -> Self:
        """From what the store holds, once the step `tune` is through."""
        scores = [search.scores(trial) for trial in search.trials]
        trials = [TrialResult.of(search, trial, scores[trial.number]) for trial in search.trials]
        scored = [trial for trial in trials if not trial.error]
        folds = [sorted(score.losses) for score in scores[0]]
        losses = np.array([_in_order(scores[trial.number], folds) for trial in scored])
        best = scored[losses.mean(1).argmin()]
        difference = Difference.of_best(losses, np.repeat(range(len(folds)), list(map(len, folds))))
        state = search.run.state
        return cls(
            sport=state.sport,
            best={state.sport: nested(best.settings)},
            best_trial=best.number,
            difference=difference,
            message=_message(best, scored, difference, losses.shape[1]),
            trials=trials,
            folds=folds,
            samples=len(search.samples),
            mlflow_run=state.mlflow_run,
            mlflow_url=state.mlflow_url,
        )

    def as_yaml(self) -> str:
        if self.difference.is_gain:
            advice = "Merge this into sidespin.yaml. The gate judges it in the next run."
        elif self.best_trial:
            advice = f"Trial {self.best_trial}, for the record. There is no need to change sidespin.yaml."
        else:
            advice = "Today's settings. There is no need to change sidespin.yaml."
        return f"# {advice}\n{yaml.safe_dump(self.best, sort_keys=False)}"


def _in_order(scores: Sequence[FoldScore], folds: Sequence[Sequence[str]]) -> list[float]:
    losses: Mapping[str, float] = {name: loss for score in scores for name, loss in score.losses.items()}
    return [losses[name] for fold in folds for name in fold]


def _message(best: TrialResult, scored: Sequence[TrialResult], found: Difference, competitions: int) -> str:
    today, others = scored[0], len(scored) - 1
    if not others:
        return "Every trial but today's settings failed. Narrow the search space."
    if best is today:
        return f"No trial has a lower loss than today's settings, with {today.loss:.4g}. Keep them."
    if found.adjusted_interval[1] < 0:
        advice = "The gain is more than luck."
    elif found.is_gain:
        advice = "A gain is likely, but luck is not ruled out."
    else:
        advice = "The gain cannot be told from luck, so keep today's settings."
    measured = (
        f"Trial {best.number} has a loss of {best.loss:.4g}, against {today.loss:.4g} with today's settings. "
        f"Paired over {competitions} competitions, the difference is {found.mean:+.2g} "
        f"(95% interval {_span(found.interval)})."
    )
    corrected = (
        f"The best of {others} other trials looks better than it is. Allowing for that, the interval is "
        f"{_span(found.adjusted_interval)}, and on folds that the choice has not seen, the difference is "
        f"{found.expected:+.2g}."
    )
    return " ".join([measured, *([corrected] if others > 1 else []), advice])


def _span(interval: tuple[float, float]) -> str:
    return f"{interval[0]:+.2g} to {interval[1]:+.2g}"
