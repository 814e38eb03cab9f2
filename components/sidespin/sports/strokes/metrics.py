"""Judges named strokes: MediaEval's accuracies, macro-F1, calibration, and skill."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np

from sidespin.interface.checks import NO_SKILL, Check, Verdict
from sidespin.interface.samples import Labelled, Scored, grouped
from sidespin.interface.sport import Explanation, Metric
from sidespin_models.strokes.prediction import StrokePrediction
from sidespin_models.strokes.sample import StrokeCut, StrokeDetails, StrokeTargets
from sidespin_models.strokes.taxonomy import split

LabelledStroke: TypeAlias = Labelled[StrokeCut, StrokeTargets, StrokeDetails]
ScoredStroke: TypeAlias = Scored[StrokeCut, StrokeTargets, StrokeDetails, StrokePrediction]

LOSS: str = (
    "Brier score, which is 0 for an answer that is sure and right, and 2 for one that is sure and wrong"
)
BASELINE: str = "commonest stroke"
BASELINE_MEANING: str = "the stroke that was commonest in training, every time"
OTHER_BASELINES: Mapping[str, str] = {}
BIAS: str = "how much surer it is than it is right, so above 0 is too sure"
RANKING: str = "how high it puts the right stroke: 1 for first place, 1/2 for second, and so on"
COVERAGE: str = "how often the right stroke is among the likeliest answers that add up to 80%"
HEADLINE: Mapping[str, Metric] = {
    "accuracy": Metric("Accuracy", "the share of strokes named correctly", "higher", 0, 1),
    "macro_f1": Metric("Macro-F1", "like accuracy, but rare strokes count as much", "higher", 0, 1),
    "calibration_error": Metric(
        "Calibration error", "the gap between how sure it is and how often it is right", "lower", 0, 1
    ),
}

LEVELS = {"hand": ("hand",), "type": ("type",), "type_hand": ("type", "hand")}
"""The coarser ways to be right, and the parts of a label that each looks at."""
CONFIDENCE_BINS = 10
SIGNIFICANCE = 0.05
SHUFFLES = 1999
_PROMISING = 0.25
"""With a p-value above this, more clips are not what is lacking."""
_COVERED = 0.8


@dataclass(frozen=True)
class Classifications:
    """For each clip: its label, the label that a model gave it, and how sure that model was."""

    y_true: Sequence[str]
    y_pred: Sequence[str]
    confidences: Sequence[float]

    @classmethod
    def of(cls, scored: Sequence[ScoredStroke]) -> Self:
        answers = [one.answer for one in scored]
        y_true = [one.targets.label for one in scored]
        return cls(y_true, [answer.label for answer in answers], [answer.confidence for answer in answers])

    @classmethod
    def of_members(cls, scored: Sequence[ScoredStroke]) -> dict[str, Self]:
        """Each member's, on the clips that it could judge."""
        by_member: dict[str, list[tuple[str, str, float]]] = {}
        for one in scored:
            for member, probabilities in one.answer.members.items():
                label = max(probabilities, key=probabilities.__getitem__)
                by_member.setdefault(member, []).append((one.targets.label, label, probabilities[label]))
        return {member: cls(*map(list, zip(*rows, strict=True))) for member, rows in by_member.items()}

    @property
    def hits(self) -> np.ndarray:
        return np.array(self.y_true) == np.array(self.y_pred)

    def by_level(self) -> dict[str, Self]:
        """The same clips with coarser labels, at each level that these labels have."""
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
            **{f"{level}_accuracy": float(coarse.hits.mean()) for level, coarse in self.by_level().items()},
            "calibration_error": float(np.average(abs(confidence - accuracy), weights=clips)),
        }


def _coarsen(labels: Sequence[str], kept: Sequence[str]) -> list[str]:
    """A label without those parts, such as `Negative`, stays a class of its own."""
    coarse = {label: " ".join(getattr(split(label), part) for part in kept).strip() for label in set(labels)}
    return [coarse[label] or label for label in labels]


def losses(scored: Sequence[ScoredStroke]) -> np.ndarray:
    return np.array([_brier(one.targets.label, one.answer.probabilities) for one in scored])


def _brier(truth: str, probabilities: Mapping[str, float]) -> float:
    wrong = sum(p**2 for label, p in probabilities.items() if label != truth)
    return wrong + (1 - probabilities.get(truth, 0.0)) ** 2


def compute(scored: Sequence[ScoredStroke]) -> dict[str, float]:
    if not scored:
        return {}
    found = Classifications.of(scored).metrics() | {"loss": float(losses(scored).mean())}
    for member, classified in Classifications.of_members(scored).items():
        found |= {f"{member}_{name}": value for name, value in classified.metrics().items()}
    return found


def baseline(train: Iterable[LabelledStroke], samples: Iterable[LabelledStroke]) -> list[StrokePrediction]:
    counts = Counter(sorted(sample.targets.label for sample in train))
    shares = {label: count / counts.total() for label, count in counts.most_common()}
    answer = StrokePrediction(label=next(iter(shares)), probabilities=shares, members={}, warnings=[])
    return [answer for _ in samples]


def other_baselines(
    train: Iterable[LabelledStroke], samples: Iterable[LabelledStroke]
) -> dict[str, list[StrokePrediction]]:
    return {}


def skill(
    scored: Sequence[ScoredStroke],
    baseline: Sequence[ScoredStroke],
    others: Mapping[str, Sequence[ScoredStroke]],
) -> Check:
    """Two one-sided tests, which must both pass.

    The sign test against the majority class is not enough alone: where that class happens to be rare
    among the test clips, blind guessing beats it. So the answers must also beat themselves, shuffled.
    """
    from scipy.special import bdtrc

    ours, theirs = Classifications.of(scored).hits, Classifications.of(baseline).hits
    wins, defeats = int((ours & ~theirs).sum()), int((theirs & ~ours).sum())
    p_value = max(float(bdtrc(wins - 1, wins + defeats, 0.5)), _shuffle_test(scored))
    score = (
        f"It names {ours.sum()} of {len(ours)} strokes correctly, and always guessing the {BASELINE} "
        f"gets {theirs.sum()}"
    )
    luck = f"luck alone would do as well {'less than 1%' if p_value < 0.01 else f'{p_value:.0%}'} of the time"
    verdict: Verdict
    if not np.isfinite(losses(scored)).all():
        verdict, sentence = "fail", "Some of its probabilities are not numbers."
    elif wins <= defeats:
        verdict, sentence = "fail", f"{score}. It is not ahead."
    elif p_value > _PROMISING:
        verdict, sentence = "inconclusive", f"{score}. That may well be chance: {luck}."
    elif p_value > SIGNIFICANCE:
        verdict, sentence = "inconclusive", f"{score}. It takes more strokes to be sure: {luck}."
    else:
        verdict, sentence = "pass", f"{score}. That is a real lead: {luck}."
    numbers = {"accuracy": float(ours.mean()), "baseline_accuracy": float(theirs.mean()), "p_value": p_value}
    headline = NO_SKILL if verdict == "fail" or p_value > _PROMISING else None
    sentence = f"{headline}. {sentence}" if headline else sentence
    return Check(name="skill", verdict=verdict, headline=headline, sentence=sentence, numbers=numbers)


def _shuffle_test(scored: Sequence[ScoredStroke]) -> float:
    """How often the answers do as well when dealt at random within each competition.

    Within, because a model that knows only a hall's commonest stroke has learnt nothing about strokes.
    """
    generator = np.random.default_rng(0)
    lead = np.zeros(SHUFFLES)
    for competition in grouped(scored, lambda one: one.competition).values():
        classified = Classifications.of(competition)
        y_true, y_pred = np.unique([*classified.y_true, *classified.y_pred], return_inverse=True)[1].reshape(
            2, -1
        )
        lead += classified.hits.sum()
        lead -= [(generator.permutation(y_pred) == y_true).sum() for _ in range(SHUFFLES)]
    return float(((lead <= 0).sum() + 1) / (SHUFFLES + 1))


def errors(scored: Sequence[ScoredStroke]) -> np.ndarray:
    classified = Classifications.of(scored)
    return np.array(classified.confidences) - classified.hits


def ranking(scored: Sequence[ScoredStroke]) -> float | None:
    return float(np.mean([0 if (ahead := _ahead(one)) is None else 1 / (len(ahead) + 1) for one in scored]))


def coverage(scored: Sequence[ScoredStroke]) -> float | None:
    return float(np.mean([(ahead := _ahead(one)) is not None and sum(ahead) < _COVERED for one in scored]))


def _ahead(scored: ScoredStroke) -> list[float] | None:
    """The probabilities above the true label's. None if the model does not know that label."""
    own = scored.answer.probabilities.get(scored.targets.label)
    return None if own is None else [p for p in scored.answer.probabilities.values() if p > own]


def explanations(
    scored: Sequence[ScoredStroke], record: Sequence[Sequence[ScoredStroke]]
) -> Iterator[Explanation]:
    """Two classes that are each taken for the other; and the two hands, throughout."""
    labels = [one.targets.label for one in scored]
    confused = {(one.targets.label, one.answer.label) for one in scored}
    for first, second in sorted(confused):
        if first < second and (second, first) in confused:
            swapped = [{first: second, second: first}.get(label, label) for label in labels]
            cause = f"the classes '{first}' and '{second}' are swapped"
            yield Explanation(cause, [StrokeTargets(label=label) for label in swapped])
    hands = {"Forehand": "Backhand", "Backhand": "Forehand"}
    mirrored = [" ".join(hands.get(word, word) for word in label.split(" ")) for label in labels]
    if len(set(labels)) > 2 and set(mirrored) <= scored[0].answer.probabilities.keys():
        yield Explanation("forehand and backhand are swapped", [StrokeTargets(label=one) for one in mirrored])


def incomparable(champion: Sequence[ScoredStroke]) -> str | None:
    known = {label for one in champion for label in one.answer.probabilities}
    unknown = sorted({one.targets.label for one in champion} - known)
    return f"it was not trained on these classes: {', '.join(unknown)}." if unknown else None


def slices(sample: LabelledStroke) -> dict[str, str]:
    parts = split(sample.targets.label)
    groups = {"type": parts.type, "hand": parts.hand, "side": sample.cut.side}
    return {name: group for name, group in groups.items() if group}


def describe(scored: ScoredStroke) -> tuple[str, str]:
    return scored.targets.label, f"{scored.answer.label} ({scored.answer.confidence:.0%})"
