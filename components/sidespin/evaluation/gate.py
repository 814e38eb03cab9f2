"""The gate's checks. Each gives its numbers and one plain sentence."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from sidespin.evaluation.results import ChampionResults, EvaluationResults, LabelResults, slice_indices
from sidespin.evaluation.statistics import competition_means, holm, p_above_zero, t_bounds
from sidespin.interface.checks import Check, Verdict
from sidespin.interface.settings import GateSettings
from sidespin.interface.sport import Sport

PairedLosses = tuple[np.ndarray, np.ndarray]
"""The challenger's and a champion's, on the samples that neither has seen."""

REFIT_IS_SERVED = "What goes live is the refit: the same model, trained again on all the data."
_NOTABLY_WORSE = 0.1
_NEAR_PERFECT = 0.05
"""A loss below this share of the baseline's. The margin is never a share of less, or noise would decide."""


def judge(results: EvaluationResults, sport: Sport, policy: GateSettings) -> list[Check]:
    """`overall` turns the checks into the verdict."""
    labels = _labels(results.labels, sport)
    if not results.samples:
        sentence = f"It was trained on every {sport.noun} of the test set. Add a competition to judge it on."
        return [Check(name="evidence", verdict="inconclusive", sentence=sentence), *labels]
    challenger = results.challenger(sport)
    losses = sport.metrics.losses(challenger)
    if broken := int((~np.isfinite(losses)).sum()):
        sentence = f"Its answer is not a number for {broken} of {len(results.samples)} {sport.noun}s."
        return [Check(name="finite answers", verdict="fail", sentence=sentence, numbers={"samples": broken})]

    def paired_losses(other: ChampionResults) -> PairedLosses:
        return losses[other.indices], sport.metrics.losses(results.of(other, sport))

    least = _NEAR_PERFECT * sport.metrics.losses(results.baseline(sport)).mean()

    checks = [sport.metrics.skill(challenger, results.baseline(sport), results.others(sport))]
    if (champion := results.champion) and champion.problem:
        sentence = f"The champion, version {champion.version}, cannot be compared: {champion.problem}"
        checks.append(Check(name="non-inferiority", verdict="inconclusive", sentence=sentence))
    elif champion:
        ours, theirs = paired_losses(champion)
        competitions = [results.samples[index].competition for index in champion.indices]
        slices = [results.slices[index] for index in champion.indices]
        recipes = non_inferiority(ours, theirs, competitions, policy, least)
        sentence = recipes.sentence + _against_live(results, losses, sport)
        checks.append(recipes.model_copy(update={"sentence": sentence}))
        checks.append(_slices(_excess(ours, theirs, policy, least), competitions, slices, policy))
    if formers := {one.version: paired_losses(one) for one in results.former_champions if not one.problem}:
        checks.append(_against_former_champions(formers, policy, least))
    if not results.held_out:
        sentence = (
            "There are too few competitions to keep any back for the test, so these figures do not tell how "
            "it will do on a new one."
        )
        checks = [Check(name="evidence", verdict="inconclusive", sentence=sentence), *map(_softened, checks)]
    return labels + checks + _limits(sport.metrics.compute(challenger), policy)


def served_fit(
    measured: float, refit: float | None, blind: float
) -> tuple[Literal["measured", "refit"], str]:
    """Which fit a version serves, and why. The losses are on samples that both fits have learnt.

    The refit has nothing held out, so this only tells whether its training went wrong: whether it gave up
    more than half of the measured fit's lead over a model without video.
    """
    if refit is None:
        return "measured", (
            "What goes live is the measured fit. It was not trained again on all the data, because of a "
            "split column or the settings."
        )
    if refit <= measured + max((blind - measured) / 2, _NOTABLY_WORSE * measured):
        return "refit", REFIT_IS_SERVED
    return "measured", (
        "What goes live is the measured fit. The refit, trained again on all the data, was dropped: on "
        f"samples that both have learnt, its loss is {refit:.3g} against {measured:.3g}."
    )


def non_inferiority(
    challenger: np.ndarray,
    champion: np.ndarray,
    competitions: Sequence[str],
    policy: GateSettings,
    least: float = 0,
) -> Check:
    """Whether the challenger's loss is shown to be within the margin of the champion's."""
    means = competition_means(_excess(challenger, champion, policy, least), competitions)
    numbers = {"challenger": challenger.mean(), "champion": champion.mean(), "competitions": len(means)}
    verdict: Verdict = "inconclusive"
    ours, theirs, margin = challenger.mean(), champion.mean(), f"{policy.margin:.0%}"
    if len(means) < policy.min_competitions:
        finding = f"That is too few to be sure: it takes {policy.min_competitions}."
    else:
        lower, upper = t_bounds(means, policy.confidence)
        numbers |= {"lower_bound": lower, "upper_bound": upper}
        varies = "the gap varies too much from one competition to the next to be sure"
        if upper <= 0:
            verdict, finding = "pass", f"That stays steadily within the {margin} that is allowed."
            if ours < theirs:
                finding = "The result is steady enough across them to trust the change."
            elif theirs < least:
                finding = "Both are nearly perfect, and the gap is too small to matter."
        elif lower > 0:
            verdict, finding = "fail", f"That is steadily beyond the {margin} that is allowed."
        elif ours < theirs:
            finding = f"But {varies} of it."
        elif ours <= (1 + policy.margin) * theirs:
            finding = f"Up to {margin} worse is allowed, but {varies} that it stays within that."
        else:
            finding = f"That is beyond the {margin} that is allowed, though {varies}."
    sentence = (
        f"It is {_compared(ours, theirs)} the champion: its loss is {ours:.3g} against {theirs:.3g}, with "
        f"both tested on {len(means)} competition{'s' * (len(means) != 1)} left out of their training. "
        f"{finding}"
    )
    return Check(name="non-inferiority", verdict=verdict, sentence=sentence, numbers=numbers)


def _compared(ours: float, theirs: float) -> str:
    """One loss beside another, as in `17% better than`."""
    if not (np.isfinite(theirs) and theirs > 0):
        return "as good as" if ours == theirs else "worse than" if ours > theirs else "not comparable with"
    change = round(100 * (ours / theirs - 1))
    if change >= 200:
        return "far worse than"
    return f"{abs(change)}% {'better' if change < 0 else 'worse'} than" if change else "as good as"


def _excess(challenger: np.ndarray, champion: np.ndarray, policy: GateSettings, least: float) -> np.ndarray:
    """By sample, how far the challenger's loss is above what the margin allows."""
    return challenger - champion - policy.margin * (champion + max(0, least - champion.mean()))


def _against_live(results: EvaluationResults, losses: np.ndarray, sport: Sport) -> str:
    """This decides nothing: the live weights have learnt from later competitions than any measured fit."""
    live = results.live
    if not live or live.problem:
        return ""
    ours, theirs = losses[live.indices].mean(), sport.metrics.losses(results.of(live, sport)).mean()
    return (
        " For information only, as the live champion has learnt from more competitions: on the "
        f"{len(live.indices)} {sport.noun}s that are new to it, the champion's loss is {theirs:.3g} and "
        f"this version's {ours:.3g}."
    )


def _labels(labels: LabelResults, sport: Sport) -> list[Check]:
    """Only a person can tell a wrong sheet from an odd event, so a question never fails a version."""
    if not labels.questions and labels.reviewed:
        subject = (
            labels.reviewed[0] if len(labels.reviewed) == 1 else f"{len(labels.reviewed)} new competitions"
        )
        sentence = f"Nothing suggests that the labels of {subject} are wrong."
        return [Check(name="new labels", verdict="pass", sentence=sentence)]
    return [
        Check(
            name="new labels",
            verdict="inconclusive",
            headline=f"Check the labels of {question.competition}",
            sentence=f"{question.finding()} Correct the sheet and add it again, or withdraw it with "
            f"`sidespin remove {sport.name} {shlex.quote(question.competition)}`. If the labels are right, "
            "approve with --override, and they are not questioned again.",
            numbers={"loss": question.loss, "usual_loss": question.usual_loss},
        )
        for question in labels.questions
    ]


def _slices(
    excess: np.ndarray, competitions: Sequence[str], slices: Sequence[dict[str, str]], policy: GateSettings
) -> Check:
    """A slice vetoes only if it is shown to be worse by more than the margin."""
    p_values = {}
    for name, indices in slice_indices(slices).items():
        means = competition_means(excess[indices], [competitions[index] for index in indices])
        if len(indices) >= policy.min_slice and len(means) >= 2:
            p_values[name] = p_above_zero(means)
    adjusted = dict(zip(p_values, holm(list(p_values.values())), strict=True))
    if harmed := [name for name, p_value in adjusted.items() if p_value < 1 - policy.confidence]:
        sentence = (
            f"It is over {policy.margin:.0%} worse than the champion on a slice, or part, of the test set: "
            f"{'; '.join(harmed)}."
        )
        return Check(name="slices", verdict="fail", sentence=sentence, numbers=adjusted)
    sentence = (
        "No slice, or part, of the test set is shown to suffer from the change; "
        f"{len(adjusted)} {'is' if len(adjusted) == 1 else 'are'} large enough to tell."
    )
    return Check(name="slices", verdict="pass", sentence=sentence, numbers=adjusted)


def _against_former_champions(
    losses: Mapping[int, PairedLosses], policy: GateSettings, least: float
) -> Check:
    """Keeps a run of challengers, each a little worse than the last, from adding up."""
    excess = {version: _excess(*paired, policy, least).mean() for version, paired in losses.items()}
    best = max(excess, key=excess.__getitem__)
    ours, theirs = (each.mean() for each in losses[best])
    within = excess[best] <= 0
    remark = "" if ours <= theirs else f" Up to {policy.margin:.0%} worse is allowed."
    if within and ours > (1 + policy.margin) * theirs:
        remark = " Both are nearly perfect, and the gap is too small to matter."
    return Check(
        name="earlier champions",
        verdict="pass" if within else "fail",
        sentence=f"It is {_compared(ours, theirs)} the best earlier champion, version {best}: its loss is "
        f"{ours:.3g} against {theirs:.3g}.{remark}",
        numbers={"challenger": ours, "best_earlier": theirs},
    )


def _limits(values: dict[str, float], policy: GateSettings) -> list[Check]:
    checks = []
    for kind, limits, sign in (("floor", policy.floors, 1), ("ceiling", policy.ceilings, -1)):
        for metric, limit in limits.items():
            name = f"{metric} {kind}"
            if metric not in values:
                sentence = f"{metric} has a {kind} but was not measured; there are {', '.join(values)}."
                checks.append(Check(name=name, verdict="inconclusive", sentence=sentence))
                continue
            met = sign * values[metric] >= sign * limit
            demand = f"{'and' if met else 'but'} the settings ask for at {'least' if sign > 0 else 'most'}"
            sentence = f"Its {metric} is {values[metric]:.3g}, {demand} {limit:g}."
            numbers = {metric: values[metric], kind: limit}
            checks.append(
                Check(name=name, verdict="pass" if met else "fail", sentence=sentence, numbers=numbers)
            )
    return checks


def _softened(check: Check) -> Check:
    verdict = "inconclusive" if check.verdict == "fail" else check.verdict
    return check.model_copy(update={"verdict": verdict, "headline": None})
