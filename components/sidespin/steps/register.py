"""Registers the training as an MLflow version, and appends its verdict and report."""

import datetime

from sidespin.hashing import digest
from sidespin.notices import notify
from sidespin.registry.ledger import Entry, Ledger, Proposal, append, read_ledger
from sidespin.registry.publishing import lineage_of, publish
from sidespin.registry.tracking import Registry
from sidespin.report.dossier import Dossier
from sidespin.report.page import render
from sidespin.settings import Settings
from sidespin.steps.records import Evaluation, Judgement, Partition, Plan
from sidespin.steps.run import Run
from sidespin.steps.ticket import Ticket


def register(settings: Settings, ticket: Ticket) -> Ticket:
    run, registry = Run(settings, ticket), Registry(settings, ticket.sport)
    ledger = read_ledger(run.store, ticket.sport)
    version = ledger.version_of(run.training_name) or _new_version(run, registry, ledger)
    dossier = _dossier(run, ledger, version)
    reasons = [check.sentence for check in dossier.checks if check.verdict == dossier.verdict]

    if _adds_something(run, ledger):
        proposal = _report(run, registry, dossier, reasons)

        def propose(head: Ledger) -> Entry | None:
            # A racing run may have registered the same training under another number.
            number = head.version_of(run.training_name) or version
            return (
                Entry(action="proposed", version=number, proposal=proposal)
                if _adds_something(run, head)
                else None
            )

        ledger, entry = append(run.store, ticket.sport, propose)
        if entry and not dossier.is_champion:
            state = "waits for approval" if dossier.verdict == "pass" else f"was refused: {dossier.verdict}"
            link = proposal.report_url or f"`sidespin report {ticket.sport} {entry.version}`"
            notify(f"{ticket.sport} version {entry.version} {state}. {' '.join(reasons)} Report: {link}")

    version = ledger.version_of(run.training_name) or version
    registry.delete_other_versions(run.training_name, keep=version)
    return ticket.updated(
        outcome="registered", message=" ".join(reasons), **ledger.proposal(version).result(version)
    )


def _adds_something(run: Run, ledger: Ledger) -> bool:
    """Not for a retry, nor for a run that a fresher verdict or a person's decision has overtaken."""
    version = ledger.version_of(run.training_name)
    if version is None:
        return True
    last, standing = ledger.proposal(version), ledger.standing(version)
    overtaken = run.plan.purpose == "schedule" and ledger.scheduled_recency >= run.plan.recency
    if overtaken or last.recency > run.plan.recency:
        return False
    if standing in ("rejected", "rolled_back"):
        return run.plan.purpose == "evaluation"
    unannounced = run.plan.purpose == "schedule" and ledger.scheduled != version
    return unannounced or (last.judgement, last.era) != (run.judgement_name, run.plan.era)


def _new_version(run: Run, registry: Registry, ledger: Ledger) -> int:
    if not registry.versions_of(run.training_name):  # A run that crashed may have left one.
        publish(run.store, registry, run.training_name)
    version = registry.versions_of(run.training_name)[0]
    if version in ledger.proposals:
        raise registry.incomplete()
    return version


def _report(run: Run, registry: Registry, dossier: Dossier, reasons: list[str]) -> Proposal:
    """Put the report in the store and in MLflow. It counts once the ledger names it."""
    page, name = render(dossier).encode(), f"{dossier.judged:%Y%m%d-%H%M%S}-{run.judgement_name[:8]}.html"
    key, mlflow_run = (
        f"reports/{run.ticket.sport}/{dossier.version}/{name}",
        registry.run_of(run.training_name),
    )
    run.store.write(key, page)
    registry.log_report(mlflow_run, name, page)
    registry.log_metrics(mlflow_run, {0: dossier.metrics})
    url = registry.url_of(mlflow_run, f"reports/{name}")
    registry.show_verdict(dossier.version, dossier.verdict, run.judgement_name, " ".join(reasons), url)
    return Proposal(
        training=run.training_name,
        bundle=digest(run.training.bundle),
        plan=run.ticket.plan,
        judgement=run.judgement_name,
        era=run.plan.era,
        recency=run.plan.recency,
        scheduled=run.plan.purpose == "schedule",
        verdict=dossier.verdict,
        metrics=dossier.metrics,
        tested_on=list(dossier.earlier_uses),
        report=key,
        report_url=url,
        mlflow_run=mlflow_run,
        mlflow_url=registry.url_of(mlflow_run),
    )


def _dossier(run: Run, ledger: Ledger, version: int) -> Dossier:
    evaluation = Evaluation.load(run.store, run.evaluation_name)
    judgement = Judgement.load(run.store, run.judgement_name)
    trained_with = Plan.load(run.store, run.training.plan).overrides
    uses = {
        (entry.version, name)
        for entry in ledger.entries
        if entry.proposal
        for name in entry.proposal.tested_on
    }
    tested_on = dict.fromkeys(sample.competition for sample in evaluation.contest.samples)
    return Dossier(
        sport=run.sport,
        version=version,
        judged=datetime.datetime.now(datetime.UTC),
        verdict=judgement.verdict,
        checks=judgement.checks,
        policy=run.pinned.gate,
        overrides=trained_with if run.plan.purpose == "evaluation" else run.plan.overrides,
        is_champion=ledger.champion == version,
        contest=evaluation.contest,
        metrics=evaluation.metrics,
        split=Partition.load(run.store, run.training.partition).split,
        served=run.training.served_because,
        earlier_uses={name: sum(v != version and used == name for v, used in uses) for name in tested_on},
        quarantined=run.selection.quarantined + run.selection.other_kinds + run.partition.left_out,
        held_back=run.selection.held_back,
        drift=evaluation.drift,
        curves={member: curve.epochs for member, curve in run.training.curves.items()},
        lineage=lineage_of(run.store, run.training_name)
        | {"judged_on_data_version": str(run.plan.data_version)},
        recipe=run.selection.recipe,
    )
