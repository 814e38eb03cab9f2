"""All that a report shows."""

import datetime
from dataclasses import dataclass

from sidespin.evaluation.results import EvaluationResults
from sidespin.evaluation.splits import Split
from sidespin.interface.checks import Check, Verdict
from sidespin.interface.samples import Quarantined
from sidespin.interface.settings import GateSettings
from sidespin.interface.sport import Sport
from sidespin_models.interface import Json


@dataclass(frozen=True)
class ReportInputs:
    sport: Sport
    version: int
    judged: datetime.datetime
    verdict: Verdict
    checks: list[Check]
    policy: GateSettings
    overrides: list[str]
    """The `key=value` overrides of an experiment. An approver must not miss them."""
    is_champion: bool
    """True when the champion itself was evaluated again, so that there is nothing to approve."""

    results: EvaluationResults
    """Has no samples if the measured fit has seen the whole test set."""
    metrics: dict[str, float]
    split: Split
    """What the measured fit was trained and tuned on."""
    served: str
    """A sentence on whether the refit or the measured fit is served."""
    earlier_uses: dict[str, int]
    """By test competition, how many other versions have been judged on it."""

    quarantined: list[Quarantined]
    """Bad rows, samples of another kind of input, unreadable samples and second uploads."""
    held_back: dict[str, str]
    drift: dict[str, dict[str, float]]
    """For `train` and `test`, each competition's root-mean-square z-score against the training features."""
    curves: dict[str, dict[int, dict[str, float]]]
    """By `<fit>/<member>` and epoch: `train_loss`, and `validation_loss` where there is one."""

    lineage: dict[str, str]
    """Data version, kind of input, seed, hashes, code and library versions, in the order to show them."""
    recipe: Json
    """The model's settings, with the names and revisions of its pretrained weights."""
