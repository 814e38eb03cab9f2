"""How good skating scores are."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import scipy  # Loads scipy.stats on first use, which `status` never comes to.

from sidespin.interface.checks import Check, Verdict
from sidespin.interface.samples import Labelled, Scored, grouped
from sidespin.interface.sport import Metric
from sidespin_models.skating.prediction import RoutinePrediction
from sidespin_models.skating.sample import RoutineCut, RoutineDetails, RoutineScores

LabelledRoutine: TypeAlias = Labelled[RoutineCut, RoutineScores, RoutineDetails]
ScoredRoutine: TypeAlias = Scored[RoutineCut, RoutineScores, RoutineDetails, RoutinePrediction]

LOSS = "absolute error of TES plus that of PCS, in points"
BASELINE = "training mean of the discipline and segment"
HEADLINE: Mapping[str, Metric] = {
    "tes_spearman": Metric("higher", -1, 1),
    "pcs_spearman": Metric("higher", -1, 1),
    "tes_mse": Metric("lower", 0, math.inf),
    "pcs_mse": Metric("lower", 0, math.inf),
}

_Z_ONE_PERCENT = 2.33


def losses(scored: Sequence[ScoredRoutine]) -> np.ndarray:
    truth, predicted = _main_scores(scored)
    return np.abs(predicted - truth).sum(axis=1)


def compute(scored: Sequence[ScoredRoutine]) -> dict[str, float]:
    found = {}
    for score in RoutineScores.model_fields:
        pairs = [(getattr(one.targets, score), getattr(one.answer.scores, score)) for one in scored]
        if judged := [pair for pair in pairs if None not in pair]:
            truth, predicted = np.array(judged).T
            found[f"{score}_spearman"] = _spearman(truth, predicted)
            found[f"{score}_mse"] = np.mean((predicted - truth) ** 2)
            found[f"{score}_mae"] = np.mean(np.abs(predicted - truth))
            found[f"{score}_bias"] = np.mean(predicted - truth)
    found |= {"loss": losses(scored).mean(), "within_event_spearman": _within_events(scored)[0]}
    return {name: float(value) for name, value in found.items() if np.isfinite(value)}


def baseline(train: Iterable[LabelledRoutine], samples: Iterable[LabelledRoutine]) -> list[RoutinePrediction]:
    """Knowing the segment takes no video, and explains most of the spread between routines."""

    def mean(group: Sequence[LabelledRoutine]) -> RoutinePrediction:
        tes, pcs = np.mean([one.targets.tes for one in group]), np.mean([one.targets.pcs for one in group])
        return RoutinePrediction(scores=RoutineScores(tes=tes, pcs=pcs), warnings=[])

    train = list(train)
    by_event = grouped(train, lambda one: event_of(one.details))
    known, overall = {event: mean(group) for event, group in by_event.items()}, mean(train)
    return [known.get(event_of(sample.details), overall) for sample in samples]


def skill(scored: Sequence[ScoredRoutine], baseline: Sequence[ScoredRoutine]) -> Check:
    """Whether routines are ranked within events better than by chance, and scored better than blind."""
    spearman, freedom = _within_events(scored)
    truth, predicted = _main_scores(scored)
    loss, baseline_loss = losses(scored).mean(), losses(baseline).mean()
    bias = (predicted - truth).sum(axis=1).mean()
    numbers = {"loss": loss, "baseline_loss": baseline_loss, "bias": bias}
    beside = f"its error is {loss:.3g} points ({baseline_loss:.3g} without video), its bias {bias:+.2f}"
    if not freedom:
        sentence = f"No event has two test routines to rank; {beside}."
        return Check(name="skill", verdict="inconclusive", sentence=sentence, numbers=numbers)

    needed = _Z_ONE_PERCENT / np.sqrt(freedom)
    ranks = spearman > needed
    # Skaters recur across the test competitions, so luck alone ranks well about twice as often as meant.
    verdict: Verdict = (
        "pass" if ranks and loss < baseline_loss else "inconclusive" if spearman > 0 else "fail"
    )
    return Check(
        name="skill",
        verdict=verdict,
        sentence=f"It ranks routines within events with a Spearman of {spearman:.2f}, "
        f"{'above' if ranks else 'short of'} the {needed:.2f} that rules out chance; "
        f"{'but ' if ranks and verdict != 'pass' else ''}{beside}.",
        numbers={"within_event_spearman": spearman, "needed": needed} | numbers,
    )


def incomparable(champion: Sequence[ScoredRoutine]) -> str | None:
    return None


def slices(sample: LabelledRoutine) -> dict[str, str]:
    return sample.details.model_dump(include={"discipline", "segment"})


def describe(scored: ScoredRoutine) -> tuple[str, str]:
    wording = "TES {0.tes:.2f}, PCS {0.pcs:.2f}"
    return wording.format(scored.targets), wording.format(scored.answer.scores)


def event_of(details: RoutineDetails) -> tuple[str, str]:
    """Only routines of one discipline and segment compete with each other."""
    return details.discipline or "", details.segment or ""


def _main_scores(scored: Sequence[ScoredRoutine]) -> tuple[np.ndarray, np.ndarray]:
    """True and predicted TES and PCS, each [routines, 2]."""
    truth = [(one.targets.tes, one.targets.pcs) for one in scored]
    predicted = [(one.answer.scores.tes, one.answer.scores.pcs) for one in scored]
    return np.array(truth).reshape(-1, 2), np.array(predicted).reshape(-1, 2)


def _within_events(scored: Sequence[ScoredRoutine]) -> tuple[float, int]:
    """The Spearman of TES + PCS within each event, weighted by n - 1; and the sum of the weights."""
    weighted, freedom = 0.0, 0
    for event in grouped(scored, lambda one: (one.competition, event_of(one.details))).values():
        truth, predicted = (scores.sum(axis=1) for scores in _main_scores(event))
        weighted += np.nan_to_num(_spearman(truth, predicted)) * (len(event) - 1)
        freedom += len(event) - 1
    return float(weighted / freedom) if freedom else math.nan, freedom


def _spearman(truth: np.ndarray, predicted: np.ndarray) -> float:
    if np.ptp(truth) == 0 or np.ptp(predicted) == 0:
        return float("nan")
    return float(scipy.stats.spearmanr(truth, predicted).statistic)
