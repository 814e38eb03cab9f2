"""Challenger, champion and baseline side by side: overall, by competition and by slice."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from sidespin.evaluation.results import EvaluationResults
from sidespin.evaluation.statistics import t_bounds
from sidespin.interface.panels import Table
from sidespin.interface.samples import Scored
from sidespin.interface.sport import Metrics

CONFIDENCE = 0.95
MAX_FOLDS = 8
"""Past this many competitions, several are left out at a time."""
WORST = 10
RANGES = {"spearman": (-1.0, 1.0), "accuracy": (0.0, 1.0), "f1": (0.0, 1.0), "bias": (-math.inf, math.inf)}
"""By the last word of a metric's name. Any other metric is an error: at least 0, and better when lower."""


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class Measure:
    metric: str
    estimates: dict[str, Estimate]
    """By model: `challenger`, `champion`, `baseline`. Absent where the metric is undefined."""

    @property
    def lower_is_better(self) -> bool:
        return _family(self.metric) not in RANGES

    def position(self, value: float) -> float:
        """Where a value lies on a scale from 0 to 100 that spans every model's interval."""
        ends = [end for each in self.estimates.values() for end in each.interval or (0, each.value)]
        span = max(ends) - min(ends)
        return 100 * (value - min(ends)) / span if span else 50


@dataclass(frozen=True)
class Group:
    name: str
    size: int
    losses: dict[str, float]
    """The mean, by model."""


class Comparison:
    def __init__(self, results: EvaluationResults, metrics: Metrics) -> None:
        self._results = results
        self._metrics = metrics
        self._champions_answers = {}
        if (champion := results.champion) and not champion.problem:
            self._champions_answers = dict(zip(champion.indices, champion.answers, strict=True))
        self.models = self._line_up(range(len(results.samples)))

    def _line_up(self, indices: Sequence[int]) -> dict[str, Scored]:
        """Every model on the same samples: of those given, the ones new to the champion too, if any is."""
        shared = [index for index in indices if index in self._champions_answers]
        challenger = self._results.challenger.take(shared or indices)
        models = {"challenger": challenger}
        if shared:
            models["champion"] = Scored(challenger.samples, [self._champions_answers[i] for i in shared])
        return models | {"baseline": self._results.baseline.take(shared or indices)}

    def measures(self) -> list[Measure]:
        estimates = {model: self._estimates(scored) for model, scored in self.models.items()}
        return [
            Measure(metric, {model: found[metric] for model, found in estimates.items() if metric in found})
            for metric in ("loss", *self._metrics.HEADLINE)
            if any(metric in found for found in estimates.values())
        ]

    def _estimates(self, scored: Scored) -> dict[str, Estimate]:
        """Jackknife intervals: each metric is measured again without each competition in turn."""
        competitions = np.unique([sample.competition for sample in scored.samples], return_inverse=True)[1]
        folds = competitions % MAX_FOLDS
        count = int(folds.max()) + 1
        remainders = [scored.take(np.flatnonzero(folds != fold).tolist()) for fold in range(count)]
        replicates = [self._headline(rest) for rest in remainders if rest]
        return {
            metric: Estimate(
                value, _jackknife(metric, value, [each.get(metric, math.nan) for each in replicates])
            )
            for metric, value in self._headline(scored).items()
            if math.isfinite(value)
        }

    def _headline(self, scored: Scored) -> dict[str, float]:
        found = self._metrics.compute(scored)
        headline = {metric: found[metric] for metric in self._metrics.HEADLINE if metric in found}
        return headline | {"loss": self._loss(scored)}

    def _loss(self, scored: Scored) -> float:
        return float(self._metrics.losses(scored).mean())

    def by_competition(self) -> list[Group]:
        return self._groups([sample.competition] for sample in self._results.samples)

    def by_slice(self) -> list[Group]:
        names = ([f"{name}: {value}" for name, value in groups.items()] for groups in self._results.slices)
        return sorted(self._groups(names), key=lambda group: group.name)

    def _groups(self, memberships: Iterable[Sequence[str]]) -> list[Group]:
        members: dict[str, list[int]] = {}
        for index, names in enumerate(memberships):
            for name in names:
                members.setdefault(name, []).append(index)
        groups = []
        for name, indices in members.items():
            models = self._line_up(indices)
            losses = {model: self._loss(scored) for model, scored in models.items()}
            groups.append(Group(name, len(models["challenger"]), losses))
        return groups

    def worst_errors(self) -> Table:
        scored = self._results.challenger
        losses = self._metrics.losses(scored)
        rows = []
        for index in np.argsort(losses, kind="stable")[::-1][:WORST]:  # NaN sorts as the worst
            sample = scored.samples[index]
            truth, answer = self._metrics.describe(sample, scored.answers[index])
            rows.append((sample.competition, sample.video, sample.where, truth, answer, float(losses[index])))
        return Table(["Competition", "Video", "Row", "Truth", "Answer", "Loss"], rows)

    def finite(self) -> Scored:
        """The challenger's answers that are numbers, and so can be drawn."""
        scored = self._results.challenger
        return scored.take(np.flatnonzero(np.isfinite(self._metrics.losses(scored))).tolist())


def _family(metric: str) -> str:
    return metric.rpartition("_")[2]


def _jackknife(metric: str, value: float, replicates: Sequence[float]) -> tuple[float, float] | None:
    if len(replicates) < 2 or not np.isfinite(replicates).all():
        return None
    pseudo_values = value + (len(replicates) - 1) * (np.mean(replicates) - np.array(replicates))
    low, high = t_bounds(pseudo_values, (1 + CONFIDENCE) / 2)
    least, most = RANGES.get(_family(metric), (0.0, math.inf))
    return max(low, least), min(high, most)
