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

REFIT_IS_SERVED = "The refit, which is the same recipe trained on all data, is served."
_NOTABLY_WORSE = 0.1
_NEAR_PERFECT = 0.05
"""A loss below this share of the baseline's. The margin is never a share of less, or noise would decide."""


def judge(results: EvaluationResults, sport: Sport, policy: GateSettings) -> list[Check]:
    """`overall` turns the checks into the verdict."""
    labels = _labels(results.labels, sport)
    if not results.samples:
        sentence = "The challenger has seen every test sample; add a competition to judge it on."
        return [Check(name="evidence", verdict="inconclusive", sentence=sentence), *labels]
    challenger = results.challenger(sport)
    losses = sport.metrics.losses(challenger)
    if broken := int((~np.isfinite(losses)).sum()):
        sentence = f"The challenger's answer is not a number for {broken} of {len(results.samples)} samples."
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
        sentence = "There are too few competitions to hold any out, so nothing here speaks for the next one."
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
        return "measured", "No refit was made, because of a split column or the settings."
    if refit <= measured + max((blind - measured) / 2, _NOTABLY_WORSE * measured):
        return "refit", REFIT_IS_SERVED
    return "measured", (
        "The measured fit is served. The refit on all data was dropped: on samples that both have learnt, "
        f"its loss is {refit:.3g} against {measured:.3g}."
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
    allowed = f"the {policy.margin:.0%} that it may be worse"
    if len(means) < policy.min_competitions:
        finding = f"It takes {policy.min_competitions} competitions that neither has seen to tell."
    else:
        lower, upper = t_bounds(means, policy.confidence)
        numbers |= {"lower_bound": lower, "upper_bound": upper}
        sure = f"With {policy.confidence:.0%} confidence"
        if upper <= 0:
            verdict, finding = "pass", f"{sure} it stays within {allowed}."
            if challenger.mean() < champion.mean():
                finding = f"That is better, and steady enough to rule out harm of over {policy.margin:.0%}."
            elif champion.mean() < least:
                finding = "Both are nearly perfect, and the gap is too small to matter."
        elif lower > 0:
            verdict, finding = "fail", f"{sure} it is beyond {allowed}."
        elif challenger.mean() <= (1 + policy.margin) * champion.mean():
            looks = "better" if challenger.mean() < champion.mean() else "about as good"
            finding = f"That looks {looks}, but the gap varies too much between competitions to be sure."
        else:
            finding = f"That is beyond {allowed}, though the gap varies too much to be sure."
    sentence = (
        f"Its recipe has a loss of {challenger.mean():.3g} against {champion.mean():.3g} for the champion's "
        f"recipe, on {len(means)} competition{'s' * (len(means) != 1)}. {finding}"
    )
    return Check(name="non-inferiority", verdict=verdict, sentence=sentence, numbers=numbers)


def _excess(challenger: np.ndarray, champion: np.ndarray, policy: GateSettings, least: float) -> np.ndarray:
    """By sample, how far the challenger's loss is above what the margin allows."""
    return challenger - champion - policy.margin * (champion + max(0, least - champion.mean()))


def _against_live(results: EvaluationResults, losses: np.ndarray, sport: Sport) -> str:
    """This decides nothing: the live weights have learnt from later competitions than any measured fit."""
    live = results.live
    if not live or live.problem:
        return ""
    theirs = sport.metrics.losses(results.of(live, sport)).mean()
    return (
        f" On the {len(live.indices)} {sport.noun}s that the live champion has not learnt, the champion's "
        f"loss is {theirs:.3g} and this recipe's {losses[live.indices].mean():.3g}."
    )


def _labels(labels: LabelResults, sport: Sport) -> list[Check]:
    """Only a person can tell a wrong sheet from an odd event, so a question never fails a version."""
    if not labels.questions and labels.reviewed:
        subject = (
            labels.reviewed[0] if len(labels.reviewed) == 1 else f"{len(labels.reviewed)} new competitions"
        )
        sentence = f"The labels of {subject} are in line with the model's record."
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
        sentence = f"Its recipe is over {policy.margin:.0%} worse than the champion's on {'; '.join(harmed)}."
        return Check(name="slices", verdict="fail", sentence=sentence, numbers=adjusted)
    sentence = f"No slice vetoes it, of {len(adjusted)} large enough to test."
    return Check(name="slices", verdict="pass", sentence=sentence, numbers=adjusted)


def _against_former_champions(
    losses: Mapping[int, PairedLosses], policy: GateSettings, least: float
) -> Check:
    """Keeps a run of challengers, each a little worse than the last, from adding up."""
    excess = {version: _excess(*paired, policy, least).mean() for version, paired in losses.items()}
    best = max(excess, key=excess.__getitem__)
    ours, theirs = (each.mean() for each in losses[best])
    within = excess[best] <= 0
    return Check(
        name="earlier champions",
        verdict="pass" if within else "fail",
        sentence=f"Its recipe's loss of {ours:.3g} is {'within' if within else 'beyond'} the margin "
        f"of {policy.margin:.0%} over the {theirs:.3g} of the best earlier champion, version {best}.",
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
            verb = "meets" if met else "misses"
            sentence = f"{metric} is {values[metric]:.3g}, which {verb} its {kind} of {limit:g}."
            numbers = {metric: values[metric], kind: limit}
            checks.append(
                Check(name=name, verdict="pass" if met else "fail", sentence=sentence, numbers=numbers)
            )
    return checks


def _softened(check: Check) -> Check:
    verdict = "inconclusive" if check.verdict == "fail" else check.verdict
    return check.model_copy(update={"verdict": verdict, "headline": None})
