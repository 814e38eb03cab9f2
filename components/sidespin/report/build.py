"""Gathers what a version's report shows from the records of its run."""

import datetime

from sidespin.registry.ledger import Ledger
from sidespin.report.inputs import ReportInputs
from sidespin.runs.context import RunContext
from sidespin.runs.lineage import lineage_of
from sidespin.runs.records import Evaluation, GateResult, Plan, SplitRecord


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
        split=SplitRecord.load(run.store, run.training.split_key).split,
        served=run.training.served_because,
        earlier_uses={name: sum(v != version and used == name for v, used in uses) for name in tested_on},
        quarantined=run.selection.quarantined + run.selection.other_kinds + run.split_record.left_out,
        held_back=run.selection.held_back,
        drift=evaluation.drift,
        curves={member: curve.epochs for member, curve in run.training.curves.items()},
        lineage=lineage_of(run.store, run.training_key)
        | {"judged_on_data_version": str(run.plan.data_version)},
        recipe=run.selection.recipe,
    )
