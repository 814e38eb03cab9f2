"""Judges named strokes: MediaEval's accuracies, macro-F1, calibration, and skill."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from sidespin.interface.checks import Check, Verdict
from sidespin.interface.samples import Sample, Scored
from sidespin_models.interface import Json
from sidespin_models.strokes.taxonomy import split

LOSS: str = "Brier score"
BASELINE: str = "majority class"
HEADLINE: Sequence[str] = ("accuracy", "macro_f1", "calibration_error")

LEVELS = {"hand": ("hand",), "type": ("type",), "type_hand": ("type", "hand")}
"""The coarser ways to be right, and the parts of a label that each looks at."""
CONFIDENCE_BINS = 10
SIGNIFICANCE = 0.05
SHUFFLES = 1999


@dataclass(frozen=True)
class Classifications:
    """For each clip: its label, the label that a model gave it, and how sure that model was."""

    y_true: Sequence[str]
    y_pred: Sequence[str]
    confidences: Sequence[float]

    @classmethod
    def of(cls, scored: Scored) -> Self:
        y_pred = [answer["label"] for answer in scored.answers]
        confidences = [answer["probabilities"][answer["label"]] for answer in scored.answers]
        return cls([sample.targets["label"] for sample in scored.samples], y_pred, confidences)

    @classmethod
    def of_members(cls, scored: Scored) -> dict[str, Self]:
        """Each member's calls, on the clips that it could judge."""
        calls: dict[str, list[tuple[str, str, float]]] = {}
        for sample, answer in zip(scored.samples, scored.answers, strict=True):
            for member, probabilities in answer.get("members", {}).items():
                guess = max(probabilities, key=probabilities.get)
                calls.setdefault(member, []).append((sample.targets["label"], guess, probabilities[guess]))
        return {member: cls(*map(list, zip(*rows, strict=True))) for member, rows in calls.items()}

    @property
    def hits(self) -> np.ndarray:
        return np.array(self.y_true) == np.array(self.y_pred)

    def by_level(self) -> dict[str, Self]:
        """The same calls with coarser labels, at each level that these labels have."""
        parts = [split(label) for label in set(self.y_true)]
        return {
            level: type(self)(_coarsen(self.y_true, kept), _coarsen(self.y_pred, kept), self.confidences)
            for level, kept in LEVELS.items()
            if any(label.hand and all(getattr(label, part) for part in kept) for label in parts)
        }

    def reliability(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Clips, mean confidence and accuracy, for each band of confidence that holds any clip."""
        confidences = np.array(self.confidences)
        bands = np.minimum((np.nan_to_num(confidences) * CONFIDENCE_BINS).astype(int), CONFIDENCE_BINS - 1)
        _, band, clips = np.unique(bands, return_inverse=True, return_counts=True)
        return clips, np.bincount(band, confidences) / clips, np.bincount(band, self.hits) / clips

    def metrics(self) -> dict[str, float]:
        clips, confidence, accuracy = self.reliability()
        right = Counter(truth for truth, hit in zip(self.y_true, self.hits, strict=True) if hit)
        mentions = Counter([*self.y_true, *self.y_pred])
        return {
            "accuracy": float(self.hits.mean()),
            "macro_f1": float(np.mean([2 * right[label] / count for label, count in mentions.items()])),
            **{f"{level}_accuracy": float(calls.hits.mean()) for level, calls in self.by_level().items()},
            "calibration_error": float(np.average(abs(confidence - accuracy), weights=clips)),
        }


def _coarsen(labels: Sequence[str], kept: Sequence[str]) -> list[str]:
    """A label without those parts, such as `Negative`, stays a class of its own."""
    coarse = {label: " ".join(getattr(split(label), part) for part in kept).strip() for label in set(labels)}
    return [coarse[label] or label for label in labels]


def losses(scored: Scored) -> np.ndarray:
    pairs = zip(scored.samples, scored.answers, strict=True)
    return np.array([_brier(sample.targets["label"], answer["probabilities"]) for sample, answer in pairs])


def _brier(truth: str, probabilities: Mapping[str, float]) -> float:
    wrong = sum(p**2 for label, p in probabilities.items() if label != truth)
    return wrong + (1 - probabilities.get(truth, 0.0)) ** 2


def compute(scored: Scored) -> dict[str, float]:
    if not scored:
        return {}
    found = Classifications.of(scored).metrics()
    for member, calls in Classifications.of_members(scored).items():
        found |= {f"{member}_{name}": value for name, value in calls.metrics().items()}
    return found


def baseline(train: Sequence[Sample], samples: Sequence[Sample]) -> list[Json]:
    counts = Counter(sorted(sample.targets["label"] for sample in train))
    shares = {label: count / len(train) for label, count in counts.most_common()}
    return [
        {"label": next(iter(shares)), "probabilities": shares, "members": {}, "warnings": []} for _ in samples
    ]


def skill(scored: Scored, baseline: Scored) -> Check:
    """Two one-sided tests, which must both pass.

    The sign test against the majority class is not enough alone: where that class happens to be rare
    among the test clips, blind guessing beats it. So the answers must also beat themselves, shuffled.
    """
    from scipy.stats import binom

    ours, theirs = Classifications.of(scored).hits, Classifications.of(baseline).hits
    wins, defeats = int((ours & ~theirs).sum()), int((theirs & ~ours).sum())
    p_value = max(float(binom.sf(wins - 1, wins + defeats, 0.5)), _shuffle_test(scored))
    score = f"It names {ours.sum()} of {len(ours)} strokes correctly, and the majority class {theirs.sum()}"
    verdict: Verdict
    if not np.isfinite(losses(scored)).all():
        verdict, sentence = "fail", "Some of its probabilities are not numbers."
    elif wins <= defeats:
        verdict, sentence = "fail", f"{score}: it is not ahead."
    elif p_value > SIGNIFICANCE:
        verdict, sentence = "inconclusive", f"{score}: too few clips to rule out luck (p = {p_value:.2g})."
    else:
        verdict, sentence = "pass", f"{score}: more than luck would give (p = {p_value:.2g})."
    numbers = {"accuracy": float(ours.mean()), "baseline_accuracy": float(theirs.mean()), "p_value": p_value}
    return Check(name="skill", verdict=verdict, sentence=sentence, numbers=numbers)


def _shuffle_test(scored: Scored) -> float:
    """How often the answers do as well when dealt at random within each competition.

    Within, because a model that knows only a hall's commonest stroke has learnt nothing about strokes.
    """
    generator = np.random.default_rng(0)
    lead = np.zeros(SHUFFLES)
    for competition in scored.by_competition().values():
        calls = Classifications.of(competition)
        y_true, y_pred = np.unique([*calls.y_true, *calls.y_pred], return_inverse=True)[1].reshape(2, -1)
        lead += calls.hits.sum()
        lead -= [(generator.permutation(y_pred) == y_true).sum() for _ in range(SHUFFLES)]
    return float(((lead <= 0).sum() + 1) / (SHUFFLES + 1))


def incomparable(rival: Scored) -> str | None:
    known = {label for answer in rival.answers for label in answer["probabilities"]}
    unknown = sorted({sample.targets["label"] for sample in rival.samples} - known)
    return f"it was not trained on these classes: {', '.join(unknown)}." if unknown else None


def slices(sample: Sample) -> dict[str, str]:
    parts = split(sample.targets["label"])
    groups = {"type": parts.type, "hand": parts.hand, "side": sample.cut.get("side")}
    return {name: group for name, group in groups.items() if group}


def describe(sample: Sample, answer: Json) -> tuple[str, str]:
    return sample.targets["label"], f"{answer['label']} ({answer['probabilities'][answer['label']]:.0%})"
