"""Keeps every report true to the ledger, and keeps each page that was approved as it was."""

import logging
from dataclasses import dataclass
from pathlib import Path

from sidespin.registry.ledger import Ledger, LedgerEntry, read_ledger
from sidespin.report.banner import approved_candidate, approved_key, banner_of
from sidespin.storage.base import Store
from sidespin.storage.local import LocalStore
from sidespin.storage.records import Record
from sidespin_models.errors import InfrastructureError, InputError

log = logging.getLogger(__name__)

_HEAD = 1024
"""A banner's digest stands within this many bytes of a page's start."""
_APPROVED = "approved"
"""In place of a digest, for a page that never changes."""


@dataclass(frozen=True)
class StoredReport:
    """One of a version's pages: the report of a verdict, or an approved one as it was."""

    version: int
    mlflow_run: str
    key: str
    digest: str
    """Changes whenever the page does. A copy elsewhere is current if it was made under this digest."""


class ReportIndex(Record, folder="reports/index", rebuildable=True):
    """A sport's pages, as they were after this many entries of its ledger."""

    entries: int = 0
    reports: list[StoredReport] = []


def refresh_reports(store: Store, sport: str, copies: Path | None = None) -> list[StoredReport]:
    """Bring the sport's stored reports up to date, and those of them that the folder `copies` has.

    Returns all its pages, changed or not, so that whoever keeps other copies can catch up after a crash.
    It raises nothing: a decision stands without its report, and the next call tries again.
    """
    try:
        index = ReportIndex.find(store, sport) or ReportIndex()
        # Another process may decide and refresh meanwhile, and have its pages overwritten from here.
        while index.entries != LedgerEntry.last_number(store, f"{sport}/"):
            index = _refresh_store(store, read_ledger(store, sport), index)
            index.save(store, sport)
        if copies:
            _refresh_copies(store, sport, index, copies)
    except Exception as error:
        log.warning("The %s reports may be out of date until the next run or decision. %s", sport, error)
        return []
    return index.reports


def current_page(store: Store, ledger: Ledger, version: int) -> bytes:
    """The report of the version's latest verdict, whether or not the store has been refreshed."""
    report = ledger.candidate(version).report
    return banner_of(store, ledger, version, report).put_on(_read(store, report, version))


def approved_page(store: Store, ledger: Ledger, version: int) -> bytes:
    ledger.candidate(version)  # An unknown version has an error of its own.
    candidate = approved_candidate(ledger, version)
    if candidate is None:
        raise InputError(f"Version {version} has never been approved. Leave out --approved.")
    # Until a refresh has set it aside, the report itself is still as the approver saw it.
    return store.read(approved_key(candidate.report)) or _as_approved(store, candidate.report, version)


def copy_name(sport: str, version: int, approved: bool = False) -> str:
    """Of a page in a workspace's `reports`."""
    return f"{sport}-{version}{'-approved' if approved else ''}.html"


def _refresh_store(store: Store, ledger: Ledger, index: ReportIndex) -> ReportIndex:
    """A page that is lost holds up no other, and is looked for again at the ledger's next entry."""
    known, reports = {report.key: report.digest for report in index.reports}, []
    # Approvals come first, so that each page is set aside before it changes.
    for entry in sorted(ledger.entries, key=lambda entry: entry.action != "approved"):
        version, candidate = entry.version, entry.candidate
        if entry.action not in ("approved", "proposed") or not version or not candidate:
            continue
        if entry.action == "approved":
            key, digest = approved_key(candidate.report), _APPROVED
            if key not in known and not store.exists(key):
                if not (page := store.read(candidate.report)) or _tells_of_approval(page, candidate.report):
                    continue
                store.create(key, page)
        else:
            banner = banner_of(store, ledger, version, candidate.report)
            key, digest = candidate.report, banner.digest
            if known.get(key) != digest:
                if not (page := store.read(key)):
                    continue
                store.write(key, banner.put_on(page))
        reports.append(StoredReport(version, candidate.mlflow_run, key, digest))
    return ReportIndex(entries=len(ledger.entries), reports=reports)


def _refresh_copies(store: Store, sport: str, index: ReportIndex, folder: Path) -> None:
    newest = {report.version: report for report in index.reports if report.digest != _APPROVED}
    for version, report in newest.items():
        path = folder / copy_name(sport, version)
        if not path.is_file():
            continue
        with path.open("rb") as file:
            current = report.digest.encode() in file.read(_HEAD)
        if not current:
            LocalStore(folder).write(path.name, _read(store, report.key, version))


def _as_approved(store: Store, report: str, version: int) -> bytes:
    page = _read(store, report, version)
    return _read(store, approved_key(report), version) if _tells_of_approval(page, report) else page


def _tells_of_approval(page: bytes, report: str) -> bool:
    """Whether the page has changed since it was approved."""
    return Path(approved_key(report)).name.encode() in page


def _read(store: Store, key: str, version: int) -> bytes:
    if page := store.read(key):
        return page
    raise InfrastructureError(
        f"{store.url(key)} is missing. Restore it from a backup, or from the artifacts of "
        f"version {version} in MLflow, under `reports`."
    )
