"""All that a report shows, gathered from the records of a run."""

import datetime
from dataclasses import dataclass

from sidespin.evaluation.gate import REFIT_IS_SERVED
from sidespin.evaluation.results import EvaluationResults
from sidespin.evaluation.splits import Split
from sidespin.evaluation.track_record import CompetitionRecord
from sidespin.interface.checks import Check, Verdict
from sidespin.interface.samples import Quarantined
from sidespin.interface.settings import GateSettings
from sidespin.interface.sport import Sport
from sidespin.registry.ledger import Ledger
from sidespin.runs.context import RunContext
from sidespin.runs.lineage import lineage_of
from sidespin.runs.live_answers import live_record
from sidespin.runs.records import Evaluation, GateResult, Plan, SplitRecord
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
    """What the measured fit was trained and tuned on, and what it was tested on for this verdict."""
    served: str
    """A sentence on whether the refit or the measured fit is served."""
    track_record: list[CompetitionRecord]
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


def report_inputs(run: RunContext, ledger: Ledger, version: int) -> ReportInputs:
    evaluation = Evaluation.load(run.store, run.evaluation_key)
    judged = GateResult.load(run.store, run.gate_key)
    trained_with = Plan.load(run.store, run.training.plan).overrides
    uses = {
        (entry.version, name)
        for entry in ledger.entries
        if entry.candidate
        for name in entry.candidate.tested_on
    }
    tested_on = dict.fromkeys(sample.competition for sample in evaluation.results.samples)
    tested = {"method": run.split_record.split.method, "test": evaluation.results.samples}
    return ReportInputs(
        sport=run.sport,
        version=version,
        judged=datetime.datetime.now(datetime.UTC),
        verdict=judged.verdict,
        checks=judged.checks,
        policy=run.pinned.gate,
        overrides=trained_with if run.plan.purpose == "evaluation" else run.plan.overrides,
        is_champion=ledger.champion == version,
        results=evaluation.results,
        metrics=evaluation.metrics,
        split=SplitRecord.load(run.store, run.training.split_key).split.model_copy(update=tested),
        # The sentence that 0.1.0 stored says that the refit cannot be measured, which may be false by now.
        served=REFIT_IS_SERVED if run.training.served == "refit" else run.training.served_because,
        track_record=live_record(run.store, run.sport, run.plan.champions.values(), run.selection.samples),
        earlier_uses={name: sum(v != version and used == name for v, used in uses) for name in tested_on},
        quarantined=run.selection.quarantined + run.selection.other_kinds + run.split_record.left_out,
        held_back=run.selection.held_back,
        drift=evaluation.drift,
        curves={member: curve.epochs for member, curve in run.training.curves.items()},
        lineage=lineage_of(run.store, run.training_key)
        | {"judged_on_data_version": str(run.plan.data_version)},
        recipe=run.selection.recipe,
    )
