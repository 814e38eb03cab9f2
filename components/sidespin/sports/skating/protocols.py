"""What the ISU's judging system allows of a routine's marks. Every true protocol must pass."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sidespin.interface.columns import Rule
from sidespin.sports.skating import ScoreLimits
from sidespin_models.interface import Json


class EventLimits(NamedTuple):
    tes: float
    """About a quarter above the record."""
    pcs: float
    """A tenth above full marks, and more in ice dance, whose factors have changed."""
    weight: float
    """`pcs` per point of the mean component, for juniors and seniors. Lower levels have lower factors."""


LIMITS = {
    ("men", "short"): EventLimits(85, 55, 5),
    ("men", "free"): EventLimits(180, 110, 10),
    ("women", "short"): EventLimits(65, 44, 4),
    ("women", "free"): EventLimits(135, 88, 8),
    ("pairs", "short"): EventLimits(60, 44, 4),
    ("pairs", "free"): EventLimits(110, 88, 8),
    ("dance", "short"): EventLimits(70, 50, 4),
    ("dance", "free"): EventLimits(105, 80, 5),
}
USUAL_DEDUCTIONS = [halves / 2 for halves in range(21)]
"""What a total may be short by where the sheet does not give the deductions."""

_SINCE_2022 = {"composition", "presentation", "skating_skills"}
_BEFORE_2022 = {"skating_skills", "transitions", "performance", "composition", "interpretation"}
_LEAST_WEIGHT = 1.5
_ELITE_MARK = 7
_ELITE_PCS = 25


def derive(values: Json, components: Iterable[str]) -> Json:
    """The values that `rules` judges. A request has no marks, and so none."""
    if not {"tes", "pcs"} <= values.keys():
        return {}
    discipline, segment = values.get("discipline"), values.get("segment")
    events = [limits for key, limits in LIMITS.items() if {discipline, segment} - {None} <= set(key)]
    derived = _against_components(
        values, {name: values[name] for name in components if name in values}, events
    )
    if discipline or segment:
        derived["event"] = " ".join(filter(None, (discipline, segment)))
        derived["tes_share"] = values["tes"] / max(limits.tes for limits in events)
        derived["pcs_share"] = values["pcs"] / max(limits.pcs for limits in events)
    if "total" in values:
        # Protocols print deductions as -1.00, and result pages as 1.00.
        deductions = [abs(values["deductions"])] if "deductions" in values else USUAL_DEDUCTIONS
        bonuses = values.get("bonus", 0), 0  # Some protocols count it within tes.
        totals = [values["tes"] + values["pcs"] + more - less for more in bonuses for less in deductions]
        derived["expected_total"] = totals[0]
        derived["total_error"] = min(abs(total - values["total"]) for total in totals)
    elif values["pcs"] >= _ELITE_PCS and segment == "short":
        derived["tes_per_pcs"] = values["tes"] / values["pcs"]
    return derived


def _against_components(values: Json, marks: dict[str, float], events: Sequence[EventLimits]) -> Json:
    """The range in which the components put `pcs`, and how far it lies outside."""
    if not marks:
        return {}
    complete, mean = marks.keys() in (_SINCE_2022, _BEFORE_2022), sum(marks.values()) / len(marks)
    if "factor" in values:
        # Ice dance used to give each component a factor of its own.
        slack = 0.02 if values.get("discipline", "dance") != "dance" else 0.1
        expected = values["factor"] * sum(marks.values())
        low, high = expected * (1 - slack), expected * (1 + slack) if complete else math.inf
        says = f"the components and the factor give {'' if complete else 'at least '}{expected:.2f}"
    elif complete:
        weight = 0.7 * min(limits.weight for limits in events) if mean >= _ELITE_MARK else _LEAST_WEIGHT
        low, high = mean * weight, mean * max(limits.pcs for limits in events) / 10
        says = f"components that average {mean:.2f} give {low:.1f} to {high:.1f}"
    else:
        return {}
    return {"components_say": says, "components_error": max(low - values["pcs"], values["pcs"] - high, 0)}


def rules(settings: ScoreLimits) -> Sequence[Rule]:
    """Raising a limit in the settings raises each event's in proportion."""
    usual, remedy = ScoreLimits(), "Check it, the discipline and the segment against the protocol."
    return [
        Rule(
            "total_error",
            "total is {total:.2f}, but tes + pcs - deductions is {expected_total:.2f}. "
            "Check the four against the protocol.",
            high=settings.total_tolerance,
        ),
        Rule(
            "tes_share",
            f"tes is {{tes:g}}, beyond what can be scored in '{{event}}'. {remedy}",
            high=max(1, settings.max_tes / usual.max_tes),
        ),
        Rule(
            "pcs_share",
            f"pcs is {{pcs:g}}, beyond what can be scored in '{{event}}'. {remedy}",
            high=max(1, settings.max_pcs / usual.max_pcs),
        ),
        Rule(
            "components_error",
            "pcs is {pcs:g}, but {components_say}. Give pcs with its factor, and the components without.",
            high=0.05,
        ),
        Rule(
            "tes_per_pcs",
            "tes is {tes:g} beside a pcs of {pcs:g}, as if its decimal point had slipped. "
            "Correct it, or give the total that confirms it.",
            low=0.15,
        ),
    ]
