"""Registers the training as an MLflow version, and appends its verdict and report."""

import math
from collections.abc import Sequence

from sidespin.approval.sync import sync
from sidespin.hashing import digest
from sidespin.interface.samples import Scored
from sidespin.notifications import notify
from sidespin.registry.ledger import Candidate, HeadToHead, Ledger, LedgerEntry, append, read_ledger
from sidespin.registry.publishing import publish
from sidespin.registry.tracking import Registry
from sidespin.report.inputs import ReportInputs, report_inputs
from sidespin.report.page import render
from sidespin.runs.context import RunContext
from sidespin.runs.state import RunState
from sidespin.settings import Settings


def register(settings: Settings, state: RunState) -> RunState:
    run, registry = RunContext(settings, state), Registry(settings, state.sport)
    ledger = read_ledger(run.store, state.sport)
    version = ledger.version_of(run.training_key) or _new_version(run, registry, ledger)
    inputs = report_inputs(run, ledger, version)
    reasons = [
        check.sentence for check in inputs.checks if check.verdict != "pass" or inputs.verdict == "pass"
    ]

    if ledger.is_new(run.plan, run.training_key, run.gate_key):
        candidate = _report(run, registry, inputs)

        def propose(head: Ledger) -> LedgerEntry | None:
            # A racing run may have registered the same training under another number.
            number = head.version_of(run.training_key) or version
            entry = LedgerEntry(action="proposed", version=number, candidate=candidate)
            return entry if head.is_new(run.plan, run.training_key, run.gate_key) else None

        ledger, entry = append(run.store, state.sport, propose)
        if entry and not inputs.is_champion:
            standing = "waits for approval" if inputs.verdict == "pass" else f"was refused: {inputs.verdict}"
            link = candidate.report_url or f"`sidespin report {state.sport} {entry.version}`"
            notify(f"{state.sport} version {entry.version} {standing}. {' '.join(reasons)} Report: {link}")

    version = ledger.version_of(run.training_key) or version
    registry.delete_other_versions(run.training_key, keep=version)
    registry.write_version(run.training_key, version)
    sync(settings, state.sport)
    if inputs.overrides:
        reasons.insert(0, f"This is an experiment, with {', '.join(inputs.overrides)}.")
    return state.updated(
        outcome="registered", message=" ".join(reasons), **ledger.candidate(version).result(version)
    )


def _new_version(run: RunContext, registry: Registry, ledger: Ledger) -> int:
    if not registry.versions_of(run.training_key):  # A run that crashed may have left one.
        publish(run.store, registry, run.training_key)
    version = registry.versions_of(run.training_key)[0]
    if version in ledger.candidates:
        raise registry.incomplete()
    return version


def _report(run: RunContext, registry: Registry, inputs: ReportInputs) -> Candidate:
    """Put the report in the store. It counts, and goes to MLflow, once the ledger names it."""
    page, name = render(inputs).encode(), f"{inputs.judged:%Y%m%d-%H%M%S}-{run.gate_key[:8]}.html"
    key = f"reports/{run.state.sport}/{inputs.version}/{name}"
    mlflow_run = registry.experiment.run_of(run.training_key)
    run.store.write(key, page)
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
        report_url=registry.experiment.url_of(mlflow_run, f"reports/{name}"),
        mlflow_run=mlflow_run,
        mlflow_url=registry.experiment.url_of(mlflow_run),
        head_to_head=_head_to_head(inputs),
    )


def _head_to_head(inputs: ReportInputs) -> HeadToHead | None:
    sport, results, champion = inputs.sport, inputs.results, inputs.results.champion
    if not champion or not champion.indices:
        return None

    def figures(scored: Sequence[Scored]) -> dict[str, float]:
        found = sport.metrics.compute(scored)
        names = ("loss", *sport.metrics.HEADLINE)
        return {name: found[name] for name in names if math.isfinite(found.get(name, math.nan))}

    answers = results.challenger(sport)
    challenger = figures([answers[index] for index in champion.indices])
    if "loss" not in challenger:  # Its answers are not numbers.
        return None
    return HeadToHead(
        version=champion.version,
        samples=len(champion.indices),
        challenger=challenger,
        champion=figures(results.of(champion, sport)),
    )
