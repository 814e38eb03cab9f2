"""Works out what MLflow's pages should show for a ledger, and writes what differs."""

import logging
import math
from collections.abc import Sequence
from pathlib import PurePosixPath

from sidespin.approval.descriptions import last_refusal, model_description, version_description
from sidespin.approval.markdown import one_line
from sidespin.data.versions import newest_version
from sidespin.hashing import digest
from sidespin.registry.experiment import TRAINING_KEY, run_page
from sidespin.registry.ledger import Candidate, Ledger
from sidespin.registry.monitor import monitor
from sidespin.registry.standing import VersionStanding, standing_of, timestamp
from sidespin.registry.tracking import Registry, VersionPage
from sidespin.report.banner import approved_candidate, approved_key
from sidespin.report.refresh import StoredReport
from sidespin.runs.lineage import lineage_of
from sidespin.runs.live_answers import KeptAnswers
from sidespin.runs.records import GateResult
from sidespin.sports import sport_named
from sidespin.storage import open_store
from sidespin.storage.records import DamagedRecord
from sidespin_models.errors import SidespinError

log = logging.getLogger(__name__)

# A page leaves tags whose names start with `mlflow.` out of its table of tags.
SHOWN_VERDICT = "mlflow.sidespin.verdict_entry"
"""The number of the ledger entry whose verdict a version's page shows."""
_WRITTEN_FROM = "mlflow.sidespin.written_from"
"""A digest of the sources of what is costly to compare: a version's run, or the model's description."""

_LONGEST_TAG = 200


def update_pages(registry: Registry, ledger: Ledger, reports: Sequence[StoredReport]) -> None:
    store, shown = open_store(registry.settings.store), registry.version_pages()
    experiment_id, waiting = registry.experiment.id(), []
    results = GateResult.find_all(store, [candidate.gate_key for candidate in ledger.candidates.values()])
    # Newest first, as those are the ones that people are looking at.
    for (version, candidate), result in reversed(list(zip(ledger.candidates.items(), results, strict=True))):
        page = shown.get(version)
        if page is None or page.tags.get(TRAINING_KEY) != candidate.training:
            continue
        try:
            standing = standing_of(store, ledger, version)
            own = [report for report in reports if report.version == version]
            tags = _version_tags(ledger, standing) | _update_run(registry, ledger, standing, page, own)
        except DamagedRecord as error:
            log.warning("MLflow's page of version %d is out of date. %s", version, error)
            continue
        if standing.kind == "waiting":
            waiting.append(standing)
        links = _links(ledger, version, experiment_id, page.run_id)
        checks, seconds = result.checks if result else [], registry.settings.schedule.approval_seconds
        text = version_description(ledger, standing, checks, links, seconds)
        registry.update_page(version, page, text, tags)
    _update_model(registry, ledger, waiting)


def _version_tags(ledger: Ledger, standing: VersionStanding) -> dict[str, str | None]:
    """None for a tag that it should not have."""
    version = standing.version
    tags: dict[str, str | None] = {
        "standing": standing.title.lower(),
        "verdict": ledger.candidate(version).verdict,
        "experiment": one_line(", ".join(standing.experiment), _LONGEST_TAG) or None,
        "approval": None,
        SHOWN_VERDICT: str(ledger.proposals(version)[-1].number),
    }
    if latest := last_refusal(ledger, version) or ledger.last_approval(version):
        outcome = "accepted" if latest.action == "approved" else "refused"
        tags["approval"] = f"{outcome}: {one_line(latest.by, _LONGEST_TAG)}, {timestamp(latest.at)}"
    return tags


def _links(ledger: Ledger, version: int, experiment_id: str, run_id: str) -> dict[str, str]:
    """They are relative, so they work at whatever address the UI is reached."""
    keys = {"Read the report": ledger.candidate(version).report}
    if approved := approved_candidate(ledger, version):
        keys["The report as it was approved"] = approved_key(approved.report)
    return {
        text: run_page(experiment_id, run_id, f"reports/{PurePosixPath(key).name}")
        for text, key in keys.items()
    }


def _update_run(
    registry: Registry,
    ledger: Ledger,
    standing: VersionStanding,
    page: VersionPage,
    reports: Sequence[StoredReport],
) -> dict[str, str | None]:
    """Give the version's run its name, figures, lineage and reports. Returns the version's tags for that."""
    store, candidate = open_store(registry.settings.store), ledger.candidate(standing.version)
    name = f"version {standing.version}{' (experiment)' if standing.experiment else ''}"
    name += f", tested on {candidate.test_set}" if candidate.tested_on else ""
    tags = {
        "mlflow.runName": one_line(name, _LONGEST_TAG),
        "version": str(standing.version),
        "standing": standing.title.lower(),
        "test_set": one_line(", ".join(candidate.tested_on), 10 * _LONGEST_TAG),
    }
    # MLflow cannot delete a metric, so those that only an earlier verdict had are blanked.
    earlier = (entry.candidate for entry in ledger.proposals(standing.version) if entry.candidate)
    figures = {key: math.nan for one in earlier for key in _figures(one)} | _figures(candidate)
    sources = digest(tags, repr(sorted(figures.items())), reports)
    if page.tags.get(_WRITTEN_FROM) == sources:
        return {}
    lineage = lineage_of(store, candidate.training)
    registry.experiment.update_run(page.run_id, tags | lineage, figures)
    for report in reports:
        if content := store.read(report.key):
            registry.experiment.log_report(page.run_id, PurePosixPath(report.key).name, content)
    # 0.1.0 put the lineage on the version, where it buried the field for the approval.
    return {**dict.fromkeys({*lineage, "evaluation"} - {TRAINING_KEY}), _WRITTEN_FROM: sources}


def _figures(candidate: Candidate) -> dict[str, float]:
    """The names sort each of the champion's figures next to the challenger's."""
    figures = dict(candidate.metrics)
    if pair := candidate.head_to_head:
        figures |= {"against_champion/version": pair.version, "against_champion/samples": pair.samples}
        for model, found in (("challenger", pair.challenger), ("champion", pair.champion)):
            figures |= {f"against_champion/{name} of {model}": value for name, value in found.items()}
    return figures


def _update_model(registry: Registry, ledger: Ledger, waiting: Sequence[VersionStanding]) -> None:
    settings, sport, page = registry.settings, ledger.sport, registry.model_page()
    store = open_store(settings.store)
    answers = KeptAnswers.names(store, f"{sport}/")
    labels = (newest_version(store).number, settings.of(sport).labels) if answers else None
    without_record = model_description(ledger, sport_named(sport), waiting, [])

    def sources(text: str) -> str:
        """The text is among them, so that an edit by hand is undone."""
        return digest(without_record, answers, labels, text)

    if page is None or page.tags.get(_WRITTEN_FROM) == sources(page.description):
        return
    try:
        record = monitor(settings, sport) if answers else []
    except SidespinError:
        # The champion must be shown all the same. Without the tag, the next call tries again.
        registry.update_page(None, page, without_record, {})
        raise
    text = model_description(ledger, sport_named(sport), waiting, record)
    registry.update_page(None, page, text, {_WRITTEN_FROM: sources(text)})
