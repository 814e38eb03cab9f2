"""Challenger, champion and baseline side by side: overall, by competition and by slice."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from sidespin.evaluation.results import EvaluationResults, slice_indices
from sidespin.evaluation.statistics import t_bounds
from sidespin.interface.panels import Table
from sidespin.interface.samples import Scored, grouped
from sidespin.interface.sport import Metric, Sport

CONFIDENCE = 0.95
MIN_FOLDS = 5
"""With fewer competitions, an interval is so wide that it tells nothing."""
MAX_FOLDS = 8
"""Past this many competitions, several are left out at a time."""
WORST = 10
LOSS = Metric("Loss", "how far off the answers are", "lower", 0, math.inf)


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class MetricComparison:
    name: str
    metric: Metric
    estimates: dict[str, Estimate]
    """By model: `challenger`, `champion`, `baseline`. Absent where the metric is undefined."""

    def position(self, value: float) -> float:
        """Where a value lies on a scale from 0 to 100 that spans every model's interval."""
        ends = [end for each in self.estimates.values() for end in each.interval or (0, each.value)]
        span = max(ends) - min(ends)
        return 100 * (value - min(ends)) / span if span else 50


@dataclass(frozen=True)
class GroupLosses:
    name: str
    size: int
    losses: dict[str, float]
    """The mean, by model."""


class Comparison:
    """The models are `challenger`, `champion` (the live weights), `recipe` (the champion's measured fit),
    `baseline`, and the sport's other baselines."""

    def __init__(self, results: EvaluationResults, sport: Sport) -> None:
        self._results = results
        self._sport, self._metrics = sport, sport.metrics
        self._shown = {"loss": LOSS, **sport.metrics.HEADLINE}
        self._challenger = results.challenger(sport)
        self._answers = {"challenger": dict(enumerate(self._challenger))}
        for model, found in (("champion", results.live), ("recipe", results.champion)):
            if found and found.indices:
                self._answers[model] = dict(zip(found.indices, results.of(found, sport), strict=True))
        for model, scored in ({"baseline": results.baseline(sport)} | results.others(sport)).items():
            self._answers[model] = dict(enumerate(scored))
        self.models = self._line_up(range(len(results.samples)))
        self.live_models: dict[str, list[Scored]] = {}
        """On what the live weights have not learnt, where that is only a part of the test set."""
        if "champion" in self._answers and "champion" not in self.models:
            self.live_models = self._line_up(list(self._answers["champion"]), without="recipe")

    def _line_up(self, indices: Sequence[int], without: str = "") -> dict[str, list[Scored]]:
        """Every model that answered the same samples: those new to the champion's recipe too, if any is."""
        answers = {model: found for model, found in self._answers.items() if model != without}
        shared = [index for index in indices if index in answers.get("recipe", ())] or indices
        return {
            model: [found[index] for index in shared]
            for model, found in answers.items()
            if all(index in found for index in shared)
        }

    def by_metric(self, models: Mapping[str, Sequence[Scored]] | None = None) -> list[MetricComparison]:
        estimates = {model: self._estimates(scored) for model, scored in (models or self.models).items()}
        return [
            MetricComparison(
                name, metric, {model: found[name] for model, found in estimates.items() if name in found}
            )
            for name, metric in self._shown.items()
            if any(name in found for found in estimates.values())
        ]

    def _estimates(self, scored: Sequence[Scored]) -> dict[str, Estimate]:
        """Jackknife intervals: each metric is measured again without each competition in turn."""
        folds = np.unique([one.competition for one in scored], return_inverse=True)[1] % MAX_FOLDS
        remainders = [list(compress(scored, folds != fold)) for fold in np.unique(folds)]
        if len(remainders) < MIN_FOLDS:
            remainders = []
        replicates = [self._compute(rest) for rest in remainders if rest]
        estimates = {}
        for name, value in self._compute(scored).items():
            if name in self._shown and math.isfinite(value):
                others = [each.get(name, math.nan) for each in replicates]
                estimates[name] = Estimate(value, _jackknife(self._shown[name], value, others))
        return estimates

    def _compute(self, scored: Sequence[Scored]) -> dict[str, float]:
        return self._metrics.compute(scored) | {"loss": self._loss(scored)}

    def _loss(self, scored: Sequence[Scored]) -> float:
        return float(self._metrics.losses(scored).mean())

    def by_competition(self) -> list[GroupLosses]:
        competitions = [sample.competition for sample in self._results.samples]
        return self._groups(grouped(range(len(competitions)), competitions.__getitem__))

    def by_slice(self) -> list[GroupLosses]:
        return sorted(self._groups(slice_indices(self._results.slices)), key=lambda group: group.name)

    def _groups(self, members: Mapping[str, Sequence[int]]) -> list[GroupLosses]:
        groups = []
        for name, indices in members.items():
            models = self._line_up(indices)
            shown = models.keys() - self._results.other_baselines.keys()
            losses = {model: self._loss(scored) for model, scored in models.items() if model in shown}
            groups.append(GroupLosses(name, len(models["challenger"]), losses))
        return groups

    def bias_by_competition(self, drift: Mapping[str, float]) -> Table:
        """The challenger's. A mean over all competitions can hide biases that cancel."""
        metrics, rows = self._metrics, []
        for name, scored in grouped(self.finite(), lambda one: one.competition).items():
            bias = f"{metrics.errors(scored).mean():+.2f}"
            rows.append(
                (name, len(scored), bias, metrics.ranking(scored), metrics.coverage(scored), drift.get(name))
            )
        noun = f"{self._sport.noun.capitalize()}s"
        return Table(["Competition", noun, "Bias", "Ranking", "Coverage", "Drift"], rows)

    def largest_losses(self) -> Table:
        losses, athlete = self._metrics.losses(self._challenger), self._sport.athlete
        rows = []
        for index in np.argsort(losses, kind="stable")[::-1][:WORST]:  # NaN sorts as the worst
            one = self._challenger[index]
            source = one.competition, getattr(one.details, athlete), one.video, one.where
            rows.append((*source, *self._metrics.describe(one), float(losses[index])))
        return Table(["Competition", athlete.capitalize(), "Video", "Row", "Label", "Answer", "Loss"], rows)

    def finite(self) -> list[Scored]:
        """The challenger's answers that are numbers, and so can be drawn."""
        return list(compress(self._challenger, np.isfinite(self._metrics.losses(self._challenger))))


def _jackknife(metric: Metric, value: float, replicates: Sequence[float]) -> tuple[float, float] | None:
    if len(replicates) < 2 or not np.isfinite(replicates).all():
        return None
    pseudo_values = value + (len(replicates) - 1) * (np.mean(replicates) - np.array(replicates))
    low, high = t_bounds(pseudo_values, (1 + CONFIDENCE) / 2)
    return float(max(low, metric.low)), float(min(high, metric.high))
