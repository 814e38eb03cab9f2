"""Judges found strokes: F1 within a tolerance, the right player, and skill over a metronome."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product, starmap
from typing import Self, TypeAlias

import numpy as np
import scipy  # It imports `special`, which is slow, only when that is used.

from sidespin.interface.checks import NO_SKILL, Check, Verdict
from sidespin.interface.samples import Labelled, Scored
from sidespin.interface.sport import Explanation, Metric
from sidespin_models.rallies.matching import TOLERANCE, f1_score, match_times
from sidespin_models.rallies.prediction import FoundStroke, RallyPrediction
from sidespin_models.rallies.sample import LabelledStroke, RallyCut, RallyDetails, RallyTargets

LabelledVideo: TypeAlias = Labelled[RallyCut, RallyTargets, RallyDetails]
ScoredVideo: TypeAlias = Scored[RallyCut, RallyTargets, RallyDetails, RallyPrediction]

LOSS: str = (
    "share of mistakes in a video, which is 0 if every stroke is found with its player and nothing else is, "
    "and 1 if none is found"
)
BASELINE: str = "metronome"
BASELINE_MEANING: str = "a stroke at every tick of a steady beat, at the pace that did best in training"
OTHER_BASELINES: Mapping[str, str] = {}
BIAS: str = "how many more strokes it finds than there are, as a share of both together"
RANKING: str = "how often it is surer of a true stroke than of a false one: 1 is always, and 0.5 is chance"
COVERAGE: str = "not measured, as a stroke's time comes with no range"
HEADLINE: Mapping[str, Metric] = {
    "f1": Metric("F1", f"precision and recall together, within {TOLERANCE} s", "higher", 0, 1),
    "precision": Metric("Precision", "the share of found strokes that are true", "higher", 0, 1),
    "recall": Metric("Recall", "the share of true strokes that are found", "higher", 0, 1),
    "side_accuracy": Metric("Right player", "among the found strokes whose side is labelled", "higher", 0, 1),
}

SIGNIFICANCE = 0.05
OPPOSITE = {"left": "right", "right": "left", "near": "far", "far": "near"}
_PROMISING = 0.25
"""With a p-value above this, more video is not what is lacking."""
_PERIODS = (0.25, 0.3, 0.35, 0.4, 0.5, 0.6, 0.7, 0.8, 1.0, 1.2)
_FIRST_TICKS, _TAILS = (0.25, 0.75, 1.25, 1.75), (0, 0.5, 1, 1.5, 2)
_STRETCH_SECONDS = 10
"""About a rally and its pause. The strokes of one stretch succeed or fail together."""
_SHUFFLES = 1999
_LONGEST_SHIFT = 60
_FRAME_RATES = (24, 25, 30, 50, 60, 120)


@dataclass(frozen=True)
class Matches:
    """The strokes of some videos, sorted by whether the labels and a model agree on them."""

    hits: list[tuple[FoundStroke, LabelledStroke]]
    false: list[FoundStroke]
    missed: list[LabelledStroke]

    @classmethod
    def of(cls, *videos: ScoredVideo) -> Self:
        matches = cls([], [], [])
        for video in videos:
            found, labelled = video.answer.strokes, video.targets.strokes
            pairs = dict(match_times(_times(found), _times(labelled)))
            taken = set(pairs.values())
            matches.hits.extend((found[ours], labelled[theirs]) for ours, theirs in pairs.items())
            matches.false.extend(stroke for index, stroke in enumerate(found) if index not in pairs)
            matches.missed.extend(stroke for index, stroke in enumerate(labelled) if index not in taken)
        return matches

    @property
    def found(self) -> int:
        return len(self.hits) + len(self.false)

    @property
    def labelled(self) -> int:
        return len(self.hits) + len(self.missed)

    @property
    def f1(self) -> float:
        return f1_score(len(self.hits), self.found, self.labelled)

    @property
    def sides(self) -> list[bool]:
        """For each hit whose side is labelled, whether the model names that side."""
        return [ours.side == theirs.side for ours, theirs in self.hits if theirs.side]


def _times(strokes: Iterable[FoundStroke | LabelledStroke]) -> list[float]:
    return [stroke.time for stroke in strokes]


def losses(scored: Sequence[ScoredVideo]) -> np.ndarray:
    """1 - F1, where a stroke that is given to the wrong player is half found."""
    shares = []
    for video in scored:
        matches = Matches.of(video)
        mistakes = len(matches.missed) + len(matches.false) + matches.sides.count(False)
        shares.append(mistakes / _size(video))
    return np.array(shares)


def _size(video: ScoredVideo) -> float:
    """A minute counts at least as a stroke, or one slip in an hour without play would be the worst loss."""
    return max(len(video.answer.strokes) + len(video.targets.strokes), video.answer.seconds / 60, 1)


def compute(scored: Sequence[ScoredVideo]) -> dict[str, float]:
    if not scored:
        return {}
    matches = Matches.of(*scored)
    ratios = {
        "precision": (len(matches.hits), matches.found),
        "recall": (len(matches.hits), matches.labelled),
        "side_accuracy": (sum(matches.sides), len(matches.sides)),
        "time_error": (sum(abs(ours.time - theirs.time) for ours, theirs in matches.hits), len(matches.hits)),
        "false_per_minute": (len(matches.false), sum(video.answer.seconds for video in scored) / 60),
    }
    defined = {name: part / whole for name, (part, whole) in ratios.items() if whole}
    return {"f1": matches.f1, **defined, "loss": float(losses(scored).mean())}


@dataclass(frozen=True)
class Metronome:
    """Ticks steadily. It may keep clear of a video's ends, as clips are cut about their rallies."""

    period: float
    first: float
    tail: float
    """All three are in seconds."""

    def f1(self, times: np.ndarray, lengths: np.ndarray, videos: np.ndarray) -> float:
        """For strokes at `times`, in the videos with these indices into `lengths`."""
        ticks = self._ticks(lengths)
        nearest = np.round((times - self.first) / self.period)
        near = abs(self.first + nearest * self.period - times).round(6) <= TOLERANCE
        hits = near & (nearest >= 0) & (nearest < ticks[videos])
        return f1_score(int(hits.sum()), int(ticks.sum()), len(times))

    def answer(self, seconds: float) -> RallyPrediction:
        times = [
            round(self.first + self.period * tick, 3) for tick in range(int(self._ticks(np.array(seconds))))
        ]
        strokes = [
            FoundStroke(time=time, side="right" if number % 2 else "left", confidence=0.5, rally=1)
            for number, time in enumerate(times)
        ]
        return RallyPrediction(strokes=strokes, seconds=seconds, warnings=[])

    def _ticks(self, lengths: np.ndarray) -> np.ndarray:
        return np.ceil((lengths - self.tail - self.first) / self.period).clip(min=0)


def baseline(train: Iterable[LabelledVideo], samples: Iterable[LabelledVideo]) -> list[RallyPrediction]:
    """The metronome that does best in training. Of a video, it knows only how long it lasts."""
    learnt = [video.targets for video in train]
    times = np.array([stroke.time for targets in learnt for stroke in targets.strokes])
    lengths = np.array([targets.seconds for targets in learnt])
    videos = np.repeat(np.arange(len(learnt)), [len(targets.strokes) for targets in learnt])
    metronomes = starmap(Metronome, product(_PERIODS, _FIRST_TICKS, _TAILS))
    best = max(metronomes, key=lambda metronome: metronome.f1(times, lengths, videos))
    return [best.answer(video.targets.seconds) for video in samples]


def other_baselines(
    train: Iterable[LabelledVideo], samples: Iterable[LabelledVideo]
) -> dict[str, list[RallyPrediction]]:
    return {}


def skill(
    scored: Sequence[ScoredVideo],
    baseline: Sequence[ScoredVideo],
    others: Mapping[str, Sequence[ScoredVideo]],
) -> Check:
    """Whether the lead in F1 over the metronome is beyond chance."""
    ours, theirs = Matches.of(*scored), Matches.of(*baseline)
    if not ours.labelled:
        sentence = "The test videos hold no stroke to find. Add a competition with play in it."
        return Check(name="skill", verdict="inconclusive", sentence=sentence)
    p_value = _exchange_test(scored, baseline)
    score = (
        f"It finds {len(ours.hits)} of {ours.labelled} strokes and {len(ours.false)} false ones, for an F1 "
        f"of {ours.f1:.2f}, and a blind {BASELINE} gets {theirs.f1:.2f}"
    )
    luck = f"luck alone would do as well {'less than 1%' if p_value < 0.01 else f'{p_value:.0%}'} of the time"
    verdict: Verdict
    if ours.f1 <= theirs.f1:
        verdict, sentence = "fail", f"{score}. It is not ahead."
    elif p_value > _PROMISING:
        verdict, sentence = "inconclusive", f"{score}. That may well be chance: {luck}."
    elif p_value > SIGNIFICANCE:
        verdict, sentence = "inconclusive", f"{score}. It takes more video to be sure: {luck}."
    else:
        verdict, sentence = "pass", f"{score}. That is a real lead: {luck}."
    numbers = {"f1": ours.f1, "baseline_f1": theirs.f1, "p_value": p_value}
    headline = NO_SKILL if verdict == "fail" or p_value > _PROMISING else None
    sentence = f"{headline}. {sentence}" if headline else sentence
    return Check(name="skill", verdict=verdict, headline=headline, sentence=sentence, numbers=numbers)


def _exchange_test(scored: Sequence[ScoredVideo], baseline: Sequence[ScoredVideo]) -> float:
    """How often the lead is as large when the two models' answers are exchanged in random stretches.

    Stretches, so that one whole match is as much evidence as its rallies would be in files of their own.
    """
    ours, theirs = (np.concatenate([_by_stretch(video) for video in each]) for each in (scored, baseline))
    exchanged = np.random.default_rng(0).integers(2, size=(_SHUFFLES + 1, len(ours)), dtype=np.int8)
    exchanged[0] = 0
    moved = exchanged @ (theirs - ours)
    first, second = ours.sum(axis=0) + moved, theirs.sum(axis=0) - moved
    leads = first[:, 0] / first[:, 1] - second[:, 0] / second[:, 1]
    return float(np.mean(leads >= leads[0]))


def _by_stretch(video: ScoredVideo) -> np.ndarray:
    """`[stretches, 2]`: the numerator and the denominator of F1."""
    matches, seconds = Matches.of(video), video.targets.seconds
    stretches = max(1, round(seconds / _STRETCH_SECONDS))
    found = _times(theirs for _, theirs in matches.hits)
    hits, mistakes = (
        np.histogram(np.array(times).clip(0, seconds), stretches, (0, seconds))[0]
        for times in (found, _times(matches.false) + _times(matches.missed))
    )
    return np.stack([2 * hits, 2 * hits + mistakes], axis=1)


def errors(scored: Sequence[ScoredVideo]) -> np.ndarray:
    return np.array([(len(one.answer.strokes) - len(one.targets.strokes)) / _size(one) for one in scored])


def ranking(scored: Sequence[ScoredVideo]) -> float | None:
    matches = Matches.of(*scored)
    if not (matches.hits and matches.false):
        return None
    true = [ours.confidence for ours, _ in matches.hits]
    false = np.sort([stroke.confidence for stroke in matches.false])
    below = false.searchsorted(true, "left") + false.searchsorted(true, "right")
    return float(below.mean() / (2 * len(false)))


def coverage(scored: Sequence[ScoredVideo]) -> float | None:
    return None


def explanations(
    scored: Sequence[ScoredVideo], record: Sequence[Sequence[ScoredVideo]]
) -> Iterator[Explanation]:
    """The sides swapped; all times early or late; and times that were worked out from frames wrongly."""
    sides = [(ours.side, theirs.side) for ours, theirs in Matches.of(*scored).hits if theirs.side]
    gained, lost = (sum(ours == other(theirs) for ours, theirs in sides) for other in (OPPOSITE.get, str))
    swapped = [_with_sides_swapped(video.targets) for video in scored]
    yield Explanation("the players' sides are swapped", swapped, _sign_test(gained, lost))

    shift = _commonest_shift(scored)
    cause = f"the times are about {abs(shift):.2f} s too {'early' if shift > 0 else 'late'}"
    yield _retimed(scored, cause, 1, shift, tried=2 * _LONGEST_SHIFT / TOLERANCE)
    for rate in _FRAME_RATES:
        cause = f"the times are frame numbers, at {rate} frames a second"
        yield _retimed(scored, cause, 1 / rate, 0, tried=1)
    for used, true in ((25, 30), (30, 25), (25, 50), (50, 25)):
        cause = f"the times are {true / used:.2f} times what they should be, as from a wrong frame rate"
        yield _retimed(scored, cause, used / true, 0, tried=1)


def _with_sides_swapped(targets: RallyTargets) -> RallyTargets:
    strokes = (one.model_copy(update={"side": OPPOSITE.get(one.side or "")}) for one in targets.strokes)
    return targets.model_copy(update={"strokes": tuple(strokes)})


def _commonest_shift(scored: Sequence[ScoredVideo]) -> float:
    """The seconds that, added to every label, bring the most of them near a found stroke."""
    gaps = [np.zeros(1)]
    for video in scored:
        found = np.array(_times(video.answer.strokes))
        for time in _times(video.targets.strokes):
            first, last = found.searchsorted([time - _LONGEST_SHIFT, time + _LONGEST_SHIFT])
            gaps.append(found[first:last] - time)
    ordered = np.sort(np.concatenate(gaps))
    ends = ordered.searchsorted(ordered + 2 * TOLERANCE, "right")
    densest = np.argmax(ends - np.arange(len(ordered)))
    return float(np.median(ordered[densest : ends[densest]]))


def _retimed(
    scored: Sequence[ScoredVideo], cause: str, factor: float, shift: float, tried: float
) -> Explanation:
    """`tried` is how many such corrections this one was the best of."""
    corrected, before, after = [], 0, 0
    for video in scored:
        strokes = [
            one.model_copy(update={"time": one.time * factor + shift}) for one in video.targets.strokes
        ]
        corrected.append(video.targets.model_copy(update={"strokes": tuple(strokes)}))
        found = _times(video.answer.strokes)
        before += len(match_times(found, _times(video.targets.strokes)))
        after += len(match_times(found, _times(strokes)))
    return Explanation(cause, corrected, min(1.0, tried * _sign_test(after, before)))


def _sign_test(more: int, fewer: int) -> float:
    """The chance of so uneven a count from a fair coin."""
    return float(scipy.special.bdtrc(more - 1, more + fewer, 0.5)) if more else 1.0


def incomparable(champion: Sequence[ScoredVideo]) -> str | None:
    return None


def slices(sample: LabelledVideo) -> dict[str, str]:
    if not sample.targets.strokes:
        return {"footage": "no play"}
    sides = {stroke.side for stroke in sample.targets.strokes if stroke.side}
    return {"footage": "end-on" if sides & {"near", "far"} else "side-on"} if sides else {}


def describe(scored: ScoredVideo) -> tuple[str, str]:
    matches = Matches.of(scored)
    answer = f"{len(matches.hits)} found, {len(matches.false)} false"
    wrong = matches.sides.count(False)
    return f"{matches.labelled} in all", f"{answer}, {wrong} on the wrong side" if wrong else answer
