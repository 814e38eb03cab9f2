"""How good skating scores are."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from sidespin.interface.checks import NO_SKILL, Check, Verdict
from sidespin.interface.samples import Labelled, Scored, grouped
from sidespin.interface.sport import Explanation, Metric
from sidespin_models.skating.prediction import RoutinePrediction
from sidespin_models.skating.sample import RoutineCut, RoutineDetails, RoutineScores, skater_key

LabelledRoutine: TypeAlias = Labelled[RoutineCut, RoutineScores, RoutineDetails]
ScoredRoutine: TypeAlias = Scored[RoutineCut, RoutineScores, RoutineDetails, RoutinePrediction]

LOSS = "number of points by which TES (the technical score) and PCS (the component score) are off, added up"
BASELINE, FORM, OVERALL = "recent mean", "skater's form", "overall mean"
BASELINE_MEANING = "the mean marks of the same event at the latest three competitions learnt from"
OTHER_BASELINES: Mapping[str, str] = {
    FORM: "the mean of the skater's last three marks, else the recent mean",
    OVERALL: "the mean marks of the same event at all competitions learnt from",
}
BIAS = "how many points the model gives above the judges, TES and PCS together"
RANKING = "how well it puts each event in the judges' order: 1 is the same order, and 0 is chance"
COVERAGE = "the share of the judges' totals that lie in the range that the model gives; 0.8 is intended"
HEADLINE: Mapping[str, Metric] = {
    "within_event_spearman": Metric(
        "Ranking", "each event in the judges' order is 1, chance is 0 (Spearman)", "higher", -1, 1
    ),
    "tes_spearman": Metric("TES order", "the same for TES, across all routines", "higher", -1, 1),
    "pcs_spearman": Metric("PCS order", "the same for PCS, across all routines", "higher", -1, 1),
    "tes_mse": Metric("TES squared error", "large misses count extra (MSE)", "lower", 0, math.inf),
    "pcs_mse": Metric("PCS squared error", "large misses count extra (MSE)", "lower", 0, math.inf),
}

_Z_ONE_PERCENT = 2.33
_RECENT = 3
_CLEARLY_LOWER = 0.95
_SCALES = {
    "the marks": (("tes", "pcs"), 1.25**0.5),
    "the TES marks": (("tes",), 1.25),
    "the PCS marks": (("pcs",), 1.15),
}
"""Columns that may be on another scale, and by what factor they must depart from the record.

The nearest other scale is 1.25, between a short programme's factors of 0.8 and 1, so the line is halfway
to it. One column alone strays further by chance.
"""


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
    if (covered := coverage(scored)) is not None:
        found["coverage"] = covered
    found["bias"] = errors(scored).mean()
    found |= {"loss": losses(scored).mean(), "within_event_spearman": _within_events(scored)[0]}
    return {name: float(value) for name, value in found.items() if np.isfinite(value)}


def baseline(train: Iterable[LabelledRoutine], samples: Iterable[LabelledRoutine]) -> list[RoutinePrediction]:
    """Marks rise from season to season, and it takes no video to know where they stood of late."""
    return _event_means(train, samples, latest=_RECENT)


def other_baselines(
    train: Iterable[LabelledRoutine], samples: Iterable[LabelledRoutine]
) -> dict[str, list[RoutinePrediction]]:
    def skater(one: LabelledRoutine) -> tuple[str, tuple[str, str]]:
        return skater_key(one.details.skater or ""), event_of(one.details)

    train, samples = list(train), list(samples)
    earlier = grouped((one for one in train if one.details.skater), skater)
    form = [
        _mean(earlier[skater(sample)][-_RECENT:]) if skater(sample) in earlier else recent
        for sample, recent in zip(samples, baseline(train, samples), strict=True)
    ]
    return {FORM: form, OVERALL: _event_means(train, samples, latest=len(train))}


def _event_means(
    train: Iterable[LabelledRoutine], samples: Iterable[LabelledRoutine], latest: int
) -> list[RoutinePrediction]:
    """Knowing the segment takes no video, and explains most of the spread between routines."""

    def mean(routines: Sequence[LabelledRoutine]) -> RoutinePrediction:
        competitions = list(grouped(routines, lambda one: one.competition).values())
        return _mean([one for competition in competitions[-latest:] for one in competition])

    train = list(train)
    by_event = grouped(train, lambda one: event_of(one.details))
    known, overall = {event: mean(group) for event, group in by_event.items()}, mean(train)
    return [known.get(event_of(sample.details), overall) for sample in samples]


def _mean(routines: Sequence[LabelledRoutine]) -> RoutinePrediction:
    tes, pcs = np.mean([(one.targets.tes, one.targets.pcs) for one in routines], axis=0)
    return RoutinePrediction(scores=RoutineScores(tes=tes, pcs=pcs), warnings=[])


def skill(
    scored: Sequence[ScoredRoutine],
    baseline: Sequence[ScoredRoutine],
    others: Mapping[str, Sequence[ScoredRoutine]],
) -> Check:
    """Whether routines are ranked within events better than by chance, and scored better than blind.

    The overall mean must be beaten too, as one odd competition makes the recent mean easy to beat. The
    skater's form need not be: it knows who skates, which by default the model is not told.
    """
    spearman, freedom = _within_events(scored)
    loss, recent, bias = losses(scored).mean(), losses(baseline).mean(), errors(scored).mean()
    overall = losses(others[OVERALL]).mean() if OVERALL in others else recent
    hardest = min(recent, overall)
    numbers = {"loss": loss, "baseline_loss": hardest, "bias": bias}
    beside = (
        f"Its loss, the points by which it is off on an average routine, is {loss:.3g}. "
        f"Guessing the {BASELINE if hardest == recent else OVERALL} without the video "
        f"{'does worse' if loss < hardest else 'does as well or better'}, with {hardest:.3g}."
    )
    if not freedom:
        sentence = f"{beside} No event has two test routines to rank."
        return Check(name="skill", verdict="inconclusive", sentence=sentence, numbers=numbers)

    needed = _Z_ONE_PERCENT / np.sqrt(freedom)
    ranks = spearman > needed
    # Skaters recur across the test competitions, so luck alone ranks well about twice as often as meant.
    verdict: Verdict = "pass" if ranks and loss < hardest else "inconclusive" if spearman > 0 else "fail"
    headline = None
    if ranks and verdict != "pass":
        headline = f"{NO_SKILL} beyond ranking"
    elif not ranks and (spearman < needed / 2 or loss > _CLEARLY_LOWER * hardest):
        headline = NO_SKILL
    sentence = (
        f"{beside} Its ranking is {spearman:.2f}, where 1 puts each event in the judges' order; "
        f"{'luck would hardly reach' if ranks else 'to rule out luck, it takes'} {needed:.2f}."
    )
    return Check(
        name="skill",
        verdict=verdict,
        headline=headline,
        sentence=f"{headline}. {sentence}" if headline else sentence,
        numbers={"within_event_spearman": spearman, "needed": needed} | numbers,
    )


def errors(scored: Sequence[ScoredRoutine]) -> np.ndarray:
    truth, predicted = _main_scores(scored)
    return (predicted - truth).sum(axis=1)


def ranking(scored: Sequence[ScoredRoutine]) -> float | None:
    spearman, freedom = _within_events(scored)
    return spearman if freedom else None


def coverage(scored: Sequence[ScoredRoutine]) -> float | None:
    """None for a model that gives no intervals."""
    inside = [
        intervals.total[0] <= one.targets.tes + one.targets.pcs <= intervals.total[1]
        for one in scored
        if (intervals := one.answer.intervals)
    ]
    return float(np.mean(inside)) if inside else None


def explanations(
    scored: Sequence[ScoredRoutine], record: Sequence[Sequence[ScoredRoutine]]
) -> Iterator[Explanation]:
    marks = [one.targets for one in scored]
    exchanged = [each.model_copy(update={"tes": each.pcs, "pcs": each.tes}) for each in marks]
    yield Explanation("the TES and PCS columns are exchanged", exchanged)
    for subject, (columns, least) in _SCALES.items():
        level = _level(scored, columns)
        factor = level / np.median([_level(other, columns) for other in record])
        if max(factor, 1 / factor) > least:
            rescaled = [
                each.model_copy(update={name: getattr(each, name) / level for name in columns})
                for each in marks
            ]
            yield Explanation(f"{subject} are on another scale, about {factor:.2f} times the usual", rescaled)


def _level(scored: Sequence[ScoredRoutine], columns: Sequence[str]) -> float:
    """The judges' marks as a multiple of the model's. The 1 keeps marks of zero from dividing."""
    judged = sum(getattr(one.targets, name) for one in scored for name in columns)
    predicted = sum(getattr(one.answer.scores, name) for one in scored for name in columns)
    return max(judged, 1) / max(predicted, 1)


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
    if np.isnan(predicted).any():
        return float("nan")
    return float(np.corrcoef(_ranks(truth), _ranks(predicted))[1, 0])


def _ranks(values: np.ndarray) -> np.ndarray:
    """Ties share their mean rank. scipy.stats does this too, but takes half a second to import."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts - 1) / 2)[places]
