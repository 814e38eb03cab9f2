"""Registers the training as an MLflow version, and appends its verdict and report."""

import datetime

from sidespin.hashing import digest
from sidespin.notifications import notify
from sidespin.registry.ledger import Candidate, Ledger, LedgerEntry, append, read_ledger
from sidespin.registry.publishing import lineage_of, publish
from sidespin.registry.tracking import Registry
from sidespin.report.inputs import ReportInputs
from sidespin.report.page import render
from sidespin.runs.context import RunContext
from sidespin.runs.records import Evaluation, GateResult, Plan, SplitRecord
from sidespin.runs.state import RunState
from sidespin.settings import Settings


def register(settings: Settings, state: RunState) -> RunState:
    run, registry = RunContext(settings, state), Registry(settings, state.sport)
    ledger = read_ledger(run.store, state.sport)
    version = ledger.version_of(run.training_key) or _new_version(run, registry, ledger)
    inputs = _dossier(run, ledger, version)
    reasons = [check.sentence for check in inputs.checks if check.verdict == inputs.verdict]

    if _adds_something(run, ledger):
        candidate = _report(run, registry, inputs, reasons)

        def propose(head: Ledger) -> LedgerEntry | None:
            # A racing run may have registered the same training under another number.
            number = head.version_of(run.training_key) or version
            return (
                LedgerEntry(action="proposed", version=number, candidate=candidate)
                if _adds_something(run, head)
                else None
            )

        ledger, entry = append(run.store, state.sport, propose)
        if entry and not inputs.is_champion:
            standing = "waits for approval" if inputs.verdict == "pass" else f"was refused: {inputs.verdict}"
            link = candidate.report_url or f"`sidespin report {state.sport} {entry.version}`"
            notify(f"{state.sport} version {entry.version} {standing}. {' '.join(reasons)} Report: {link}")

    version = ledger.version_of(run.training_key) or version
    registry.delete_other_versions(run.training_key, keep=version)
    return state.updated(
        outcome="registered", message=" ".join(reasons), **ledger.candidate(version).result(version)
    )


def _adds_something(run: RunContext, ledger: Ledger) -> bool:
    """Not for a retry, nor for a run that a fresher verdict or a person's decision has overtaken."""
    version = ledger.version_of(run.training_key)
    if version is None:
        return True
    last, standing = ledger.candidate(version), ledger.standing(version)
    overtaken = run.plan.purpose == "schedule" and ledger.scheduled_recency >= run.plan.recency
    if overtaken or last.recency > run.plan.recency:
        return False
    if standing in ("rejected", "rolled_back"):
        return run.plan.purpose == "evaluation"
    unannounced = run.plan.purpose == "schedule" and ledger.scheduled != version
    return unannounced or (last.gate_key, last.generation) != (run.gate_key, run.plan.generation)


def _new_version(run: RunContext, registry: Registry, ledger: Ledger) -> int:
    if not registry.versions_of(run.training_key):  # A run that crashed may have left one.
        publish(run.store, registry, run.training_key)
    version = registry.versions_of(run.training_key)[0]
    if version in ledger.candidates:
        raise registry.incomplete()
    return version


def _report(run: RunContext, registry: Registry, inputs: ReportInputs, reasons: list[str]) -> Candidate:
    """Put the report in the store and in MLflow. It counts once the ledger names it."""
    page, name = render(inputs).encode(), f"{inputs.judged:%Y%m%d-%H%M%S}-{run.gate_key[:8]}.html"
    key, mlflow_run = (
        f"reports/{run.state.sport}/{inputs.version}/{name}",
        registry.run_of(run.training_key),
    )
    run.store.write(key, page)
    registry.log_report(mlflow_run, name, page)
    registry.log_metrics(mlflow_run, {0: inputs.metrics})
    url = registry.url_of(mlflow_run, f"reports/{name}")
    registry.show_verdict(inputs.version, inputs.verdict, run.gate_key, " ".join(reasons), url)
    return Candidate(
        training=run.training_key,
        bundle=digest(run.training.bundle),
        plan=run.state.plan,
        gate_key=run.gate_key,
        generation=run.plan.generation,
        recency=run.plan.recency,
        scheduled=run.plan.purpose == "schedule",
        verdict=inputs.verdict,
        metrics=inputs.metrics,
        tested_on=list(inputs.earlier_uses),
        report=key,
        report_url=url,
        mlflow_run=mlflow_run,
        mlflow_url=registry.url_of(mlflow_run),
    )


def _dossier(run: RunContext, ledger: Ledger, version: int) -> ReportInputs:
    evaluation = Evaluation.load(run.store, run.evaluation_key)
    gate_key = GateResult.load(run.store, run.gate_key)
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
        verdict=gate_key.verdict,
        checks=gate_key.checks,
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
