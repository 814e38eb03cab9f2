"""The gate's checks. Each gives its numbers and one plain sentence."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from sidespin.evaluation.results import ChampionResults, EvaluationResults, slice_indices
from sidespin.evaluation.statistics import competition_means, holm, p_above_zero, t_bounds
from sidespin.interface.checks import Check, Verdict
from sidespin.interface.settings import GateSettings
from sidespin.interface.sport import Sport

PairedLosses = tuple[np.ndarray, np.ndarray]
"""The challenger's and a champion's, on the samples that neither has seen."""


def judge(results: EvaluationResults, sport: Sport, policy: GateSettings) -> list[Check]:
    """`overall` turns the checks into the verdict."""
    if not results.samples:
        sentence = "The challenger has seen every test sample; add a competition to judge it on."
        return [Check(name="evidence", verdict="inconclusive", sentence=sentence)]
    challenger = results.challenger(sport)
    losses = sport.metrics.losses(challenger)
    if broken := int((~np.isfinite(losses)).sum()):
        sentence = f"The challenger's answer is not a number for {broken} of {len(results.samples)} samples."
        return [Check(name="finite answers", verdict="fail", sentence=sentence, numbers={"samples": broken})]

    def paired_losses(other: ChampionResults) -> PairedLosses:
        return losses[other.indices], sport.metrics.losses(results.of(other, sport))

    checks = [sport.metrics.skill(challenger, results.baseline(sport))]
    if (champion := results.champion) and champion.problem:
        sentence = f"The champion, version {champion.version}, cannot be compared: {champion.problem}"
        checks.append(Check(name="non-inferiority", verdict="inconclusive", sentence=sentence))
    elif champion:
        ours, theirs = paired_losses(champion)
        competitions = [results.samples[index].competition for index in champion.indices]
        slices = [results.slices[index] for index in champion.indices]
        checks.append(non_inferiority(ours, theirs, competitions, policy))
        checks.append(_slices(ours - (1 + policy.margin) * theirs, competitions, slices, policy))
    if formers := {one.version: paired_losses(one) for one in results.former_champions if not one.problem}:
        checks.append(_against_former_champions(formers, policy))
    if not results.held_out:
        sentence = "There are too few competitions to hold any out, so nothing here speaks for the next one."
        checks = [Check(name="evidence", verdict="inconclusive", sentence=sentence), *map(_softened, checks)]
    return checks + _limits(sport.metrics.compute(challenger), policy)


def served_fit(losses: Mapping[str, float]) -> tuple[Literal["measured", "refit"], str]:
    """Which fit a version serves, and why, given each fit's loss on the test set.

    The refit has trained on that set, so if it does worse there than the measured fit, it went wrong.
    """
    if "refit" not in losses:
        return "measured", "No refit was made, because of a split column or the settings."
    if losses["refit"] <= losses["measured"]:
        why = "The refit on all data is served. It has seen the test set, so it cannot be measured there."
        return "refit", why
    return "measured", (
        "The measured fit is served. The refit on all data was dropped: although it trained on the test "
        f"set, its loss there is {losses['refit']:.3g} against {losses['measured']:.3g}."
    )


def non_inferiority(
    challenger: np.ndarray, champion: np.ndarray, competitions: Sequence[str], policy: GateSettings
) -> Check:
    """Whether the challenger's loss is shown to be within the margin of the champion's."""
    means = competition_means(challenger - (1 + policy.margin) * champion, competitions)
    numbers = {"challenger": challenger.mean(), "champion": champion.mean(), "competitions": len(means)}
    losses = f"Its loss is {challenger.mean():.3g} against the champion's {champion.mean():.3g}"
    verdict: Verdict = "inconclusive"
    if len(means) < policy.min_competitions:
        finding = f"{policy.min_competitions} competitions that neither has seen are needed to tell"
    else:
        lower, upper = t_bounds(means, policy.confidence)
        numbers |= {"lower_bound": lower, "upper_bound": upper}
        sure = f"with {policy.confidence:.0%} confidence it is"
        if upper <= 0:
            verdict, finding = "pass", f"{sure} at most {policy.margin:.0%} worse"
        elif lower > 0:
            verdict, finding = "fail", f"{sure} more than {policy.margin:.0%} worse"
        else:
            finding = f"they differ too much to rule out that it is over {policy.margin:.0%} worse"
    sentence = f"{losses} on {len(means)} competition{'s' * (len(means) != 1)}; {finding}."
    return Check(name="non-inferiority", verdict=verdict, sentence=sentence, numbers=numbers)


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
            f"It is shown to be over {policy.margin:.0%} worse than the champion on {'; '.join(harmed)}."
        )
        return Check(name="slices", verdict="fail", sentence=sentence, numbers=adjusted)
    sentence = f"No slice is shown to be harmed, of {len(adjusted)} large enough to test."
    return Check(name="slices", verdict="pass", sentence=sentence, numbers=adjusted)


def _against_former_champions(losses: Mapping[int, PairedLosses], policy: GateSettings) -> Check:
    """Keeps a run of challengers, each a little worse than the last, from adding up."""
    means = {version: (ours.mean(), theirs.mean()) for version, (ours, theirs) in losses.items()}
    best = max(means, key=lambda version: means[version][0] - (1 + policy.margin) * means[version][1])
    ours, theirs = means[best]
    within = ours <= (1 + policy.margin) * theirs
    return Check(
        name="earlier champions",
        verdict="pass" if within else "fail",
        sentence=f"Its loss of {ours:.3g} is {'within' if within else 'more than'} {policy.margin:.0%} "
        f"{'of' if within else 'above'} the {theirs:.3g} of the best earlier champion, version {best}.",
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
    return check.model_copy(update={"verdict": "inconclusive"}) if check.verdict == "fail" else check
