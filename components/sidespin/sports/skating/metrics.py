"""How good skating scores are."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import scipy  # Loads scipy.stats on first use, which `status` never comes to.

from sidespin.interface.checks import Check, Verdict
from sidespin.interface.samples import Sample, Scored
from sidespin_models.interface import Json

LOSS = "absolute error of TES plus that of PCS, in points"
BASELINE = "training mean of the discipline and segment"
HEADLINE: Sequence[str] = ("tes_spearman", "pcs_spearman", "tes_mse", "pcs_mse")

_MAIN_SCORES = ("tes", "pcs")
_Z_ONE_PERCENT = 2.33


def losses(scored: Scored) -> np.ndarray:
    truth, predicted = _main_scores(scored)
    return np.abs(predicted - truth).sum(axis=1)


def compute(scored: Scored) -> dict[str, float]:
    found: Json = {}
    for score in dict.fromkeys(name for answer in scored.answers for name in answer["scores"]):
        judged = [index for index, sample in enumerate(scored.samples) if score in sample.targets]
        if not judged:
            continue
        truth = np.array([scored.samples[index].targets[score] for index in judged])
        predicted = np.array([scored.answers[index]["scores"][score] for index in judged])
        found |= {
            f"{score}_spearman": _spearman(truth, predicted),
            f"{score}_mse": np.mean((predicted - truth) ** 2),
            f"{score}_mae": np.mean(np.abs(predicted - truth)),
            f"{score}_bias": np.mean(predicted - truth),
        }
    found |= {"loss": losses(scored).mean(), "within_event_spearman": _within_events(scored)[0]}
    return {name: float(value) for name, value in found.items() if np.isfinite(value)}


def baseline(train: Sequence[Sample], samples: Sequence[Sample]) -> list[Json]:
    """Knowing the segment takes no video, and explains most of the spread between routines."""
    by_segment = defaultdict(list)
    for sample in train:
        by_segment[_segment(sample)].append(sample)

    def means(group: Sequence[Sample]) -> Json:
        return {score: float(np.mean([sample.targets[score] for sample in group])) for score in _MAIN_SCORES}

    known, overall = {segment: means(group) for segment, group in by_segment.items()}, means(train)
    return [{"scores": known.get(_segment(sample), overall), "warnings": []} for sample in samples]


def skill(scored: Scored, baseline: Scored) -> Check:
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


def incomparable(rival: Scored) -> str | None:
    return None


def slices(sample: Sample) -> dict[str, str]:
    return {name: sample.details[name] for name in ("discipline", "segment") if name in sample.details}


def describe(sample: Sample, answer: Json) -> tuple[str, str]:
    wording = "TES {tes:.2f}, PCS {pcs:.2f}"
    return wording.format_map(sample.targets), wording.format_map(answer["scores"])


def _main_scores(scored: Scored) -> tuple[np.ndarray, np.ndarray]:
    """True and predicted TES and PCS, each [routines, 2]."""
    truth = [[sample.targets[score] for score in _MAIN_SCORES] for sample in scored.samples]
    predicted = [[answer["scores"][score] for score in _MAIN_SCORES] for answer in scored.answers]
    return np.array(truth, dtype=float).reshape(-1, 2), np.array(predicted, dtype=float).reshape(-1, 2)


def _segment(sample: Sample) -> tuple[str | None, str | None]:
    return sample.details.get("discipline"), sample.details.get("segment")


def _within_events(scored: Scored) -> tuple[float, int]:
    """The Spearman of TES + PCS within each event, weighted by n - 1; and the sum of the weights."""
    truth, predicted = (scores.sum(axis=1) for scores in _main_scores(scored))
    events = defaultdict(list)
    for index, sample in enumerate(scored.samples):
        events[sample.competition, _segment(sample)].append(index)
    freedom = sum(len(event) - 1 for event in events.values())
    if not freedom:
        return float("nan"), 0
    weighted = (
        np.nan_to_num(_spearman(truth[event], predicted[event])) * (len(event) - 1)
        for event in events.values()
    )
    return float(sum(weighted) / freedom), freedom


def _spearman(truth: np.ndarray, predicted: np.ndarray) -> float:
    if np.ptp(truth) == 0 or np.ptp(predicted) == 0:
        return float("nan")
    return float(scipy.stats.spearmanr(truth, predicted).statistic)
