"""A workspace, which is a folder with sidespin.yaml and data.dvc, and the Python API: a method per command.

What needs MLflow or PyTorch is imported inside its method, so that Airflow parses the DAGs quickly.
"""

from __future__ import annotations

import datetime
import getpass
import logging
import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

import yaml
from filelock import AcquireReturnProxy, FileLock

from sidespin.data import dvc
from sidespin.data.ingestor import IngestResult
from sidespin.data.versions import newest_version
from sidespin.interface.samples import Predicted
from sidespin.maintenance.status import SportStatus, sport_status
from sidespin.orchestration.runner import Reproduction, reproduce, run_steps
from sidespin.registry.alias import compared_ledger
from sidespin.registry.ledger import Ledger, LedgerEntry, read_ledger
from sidespin.report.refresh import approved_page, copy_name, current_page, refresh_reports
from sidespin.runs.context import RunContext
from sidespin.runs.state import RunState
from sidespin.settings import Settings
from sidespin.settings.load import read_settings
from sidespin.sports import SPORTS, sport_named
from sidespin.steps import TUNING_STEPS, ingest, pin
from sidespin.storage import open_store
from sidespin.storage.base import Store
from sidespin.storage.local import LocalStore
from sidespin.workspace import checks, results
from sidespin_models.encoders.weights import look_for_folders_near
from sidespin_models.errors import InfrastructureError, InputError
from sidespin_models.interface import Json

if TYPE_CHECKING:
    from sidespin.evaluation.track_record import CompetitionRecord
    from sidespin.maintenance.doctor import Finding
    from sidespin.maintenance.gc import Garbage
    from sidespin.tuning.results import TuningResult

log = logging.getLogger(__name__)

SETTINGS_FILE = "sidespin.yaml"

_TEMPLATE = """\
# `sidespin settings` lists every setting with its value.

profile: {profile:<10} # cpu: small pretrained encoders; cuda: the papers' at full size

# Going from laptop to cluster changes these four and nothing else.
store: store        # a folder, or s3://bucket/prefix
inbox: inbox        # a folder or S3 prefix, holding <sport>/<competition>/
registry: registry  # a folder for MLflow's SQLite, or an MLflow server's URL
ray: local          # or the URL of a Ray cluster's dashboard

# Each sport has its own section, for example:
# skating:
#   gate:
#     margin: 0.1                  # how much worse than the champion a challenger may be
#     floors: {{tes_spearman: 0.3}}
"""
_IGNORED = ("/data", "/inbox", "/registry", "/reports", "/store", "/.sidespin")


@dataclass(frozen=True)
class Workspace:
    folder: Path
    settings: Settings

    @classmethod
    def open(cls, folder: str | Path | None = None) -> Self:
        """Open the folder; by default SIDESPIN_WORKSPACE, else the current one."""
        folder = Path(folder or os.environ.get("SIDESPIN_WORKSPACE", ".")).expanduser().resolve()
        if not (folder / SETTINGS_FILE).is_file():
            raise InputError(
                f"{folder} is not a workspace: it has no {SETTINGS_FILE}. "
                "Make one with `sidespin init DIR`, or name one with `sidespin -C DIR`."
            )
        checks.check_paths(folder)
        settings = read_settings(folder / SETTINGS_FILE)
        checks.check_registry_path(settings.registry)
        look_for_folders_near(folder)
        return cls(folder, settings)

    @classmethod
    def create(cls, folder: Path, profile: str = "cpu", sections: Json | None = None) -> Self:
        """Make a workspace. `sections` are further settings to write."""
        for name in (SETTINGS_FILE, dvc.POINTER_FILE):
            if (folder / name).exists():
                raise InputError(f"{folder} already has a {name}. Use it as it is, or name a new folder.")
        if folder.is_file():
            raise InputError(f"{folder} is a file. Name a folder.")
        checks.check_paths(folder.resolve())
        checks.check_registry_path(str(folder.resolve() / "registry"))
        for sport in SPORTS:
            (folder / "inbox" / sport).mkdir(parents=True, exist_ok=True)
        with (folder / ".gitignore").open("a") as file:
            file.write("\n" + "\n".join(_IGNORED) + "\n")
        text = _TEMPLATE.format(profile=profile) + ("\n" + yaml.safe_dump(sections) if sections else "")
        LocalStore(folder).write(SETTINGS_FILE, text.encode())
        workspace = cls.open(folder)
        workspace.follow_data()
        return workspace

    def add(
        self,
        sport: str,
        *folders: str | Path,
        date: datetime.date | str | None = None,
        discipline: str | None = None,
        segment: str | None = None,
    ) -> IngestResult:
        """Ingest and validate competitions, from folders or s3:// prefixes.

        `date`, `discipline` and `segment` hold for the rows that lack them.
        """
        given = {"date": date, "discipline": discipline, "segment": segment}
        details = {name: str(value) for name, value in given.items() if value is not None}
        self._ready(sport)
        try:
            return ingest.add(self.settings, sport, _paths(folders), **details)
        finally:
            self.follow_data()  # The good folders are taken in even if another is refused.

    def remove(self, sport: str, competition: str) -> results.RemoveResult:
        """Withdraw a competition."""
        version = ingest.remove(self.settings, self._ready(sport), competition)
        self.follow_data()
        return results.RemoveResult(removed=competition, data_version=version.number)

    def run(
        self,
        sport: str,
        overrides: Sequence[str] = (),
        data_version: int | None = None,
        *,
        on_ingested: Callable[[IngestResult], None] = lambda _: None,
    ) -> results.RunResult:
        """Take what is new in the inbox to a registered candidate. `overrides` are as in `["seed=1"]`."""
        overrides = [overrides] if isinstance(overrides, str) else overrides
        with self._run_lock(self._ready(sport)):
            ingested = ingest.ingest(self.settings, sport, ingest.look(self.settings, sport))
            self.follow_data()
            on_ingested(ingested)
            state = run_steps(self.settings, pin.pin(self.settings, sport, overrides, data_version))
        return results.RunResult(**dict(self.result_of(state)), inbox=ingested)

    def evaluate(self, sport: str, version: int) -> results.VersionResult:
        """Judge a version again: on today's data, by today's policy, against today's champion."""
        with self._run_lock(self._ready(sport)):
            state = run_steps(self.settings, pin.pin_evaluation(self.settings, sport, version))
        if state.outcome == "not_enough_data":
            raise InputError(f"Version {version} cannot be evaluated. {state.message}")
        return self.result_of(state)

    def reproduce(self, sport: str, version: int) -> Reproduction:
        """Retrain from a version's pinned data and settings, and compare. Registers nothing."""
        return reproduce(self.settings, self._ready(sport), version)

    def tune(
        self, sport: str, search: Sequence[str] = (), trials: int | None = None, folds: int | None = None
    ) -> TuningResult:
        """Search for better settings. `search` is as in `["model.training.batch=[8, 16]"]`."""
        from sidespin.tuning.results import TuningResult
        from sidespin.tuning.search import Search

        search = [search] if isinstance(search, str) else search
        with self._run_lock(f"{self._ready(sport)}-tuning"):
            state = pin.pin_tuning(self.settings, sport, search, trials, folds)
            state = run_steps(self.settings, state, [step.name for step in TUNING_STEPS])
        if state.outcome:
            raise InputError(state.message)
        return TuningResult.of(Search(RunContext(self.settings, state)))

    def status(self, sport: str | None = None) -> dict[str, SportStatus]:
        """Champion, candidates, data and quarantine, by sport."""
        return {
            name: sport_status(self.settings, self._ready(name)) for name in ([sport] if sport else SPORTS)
        }

    def report(self, sport: str, version: int | None = None, approved: bool = False) -> results.ReportResult:
        """Write the report of a version's latest verdict to `reports`; by default the newest version's.

        With `approved`, it is the report that the version was approved on; by default the champion's.
        """
        ledger = read_ledger(self.store, self._ready(sport))
        if version is None:
            version = (ledger.champion if approved else None) or max(ledger.candidates, default=1)
        path = self._write_report(ledger, version, approved)
        return results.ReportResult(version=version, report=path)

    def history(self, sport: str) -> list[LedgerEntry]:
        """Who decided what, when and why."""
        ledger = compared_ledger(self.settings, self._ready(sport))
        return [entry for entry in ledger.entries if entry.action != "proposed"]

    def monitor(self, sport: str) -> list[CompetitionRecord]:
        """How the live weights did on each competition before it was trained on, with any alerts."""
        from sidespin.registry.monitor import monitor

        return monitor(self.settings, self._ready(sport))

    def predict(
        self,
        sport: str,
        *files: str | Path,
        version: int | None = None,
        side: Literal["left", "right", "near", "far"] | None = None,
        out: str | Path | None = None,
        force: bool = False,
        on_scored: Callable[[list[Predicted]], None] = lambda _: None,
    ) -> list[Predicted]:
        """Score videos, features or competitions. Without `out`, a competition's table goes to `reports`.

        An input that is bad, or is not the sport, gets an item with an `error`. `force` answers the latter.
        """
        from sidespin.workspace.predictions import predict_paths, write_predictions, write_tables

        rules, paths = sport_named(self._ready(sport)), [Path(file) for file in _paths(files)]
        out = Path(out).expanduser() if out else None
        defaults = {"side": side} if side else {}
        scored = predict_paths(self.settings, rules, paths, version, defaults, force, out)
        predicted = [one for each in scored for one in each.predicted]
        on_scored(predicted)
        if out:
            write_predictions(rules, predicted, out)
        elif competitions := [each for each in scored if each.is_competition]:
            write_tables(rules, competitions, self.reports)
        return predicted

    def serve(self, host: str = "127.0.0.1", port: int = 8000) -> None:
        """Serve the champions over HTTP, until Ctrl-C or SIGTERM. Beyond loopback, set SIDESPIN_TOKEN."""
        from sidespin.serving.server import serve

        look_for_folders_near(self.folder)  # The store is not checked: it may be away, and come back.
        serve(self.settings, host, port)

    def approve(
        self, sport: str, version: int, reason: str = "", override: bool = False
    ) -> results.DecisionResult:
        """Make a version the champion. A verdict other than pass needs `override` and a reason."""
        from sidespin.approval.decisions import approve

        by = getpass.getuser()
        record = approve(self.settings, self._ready(sport), version, by=by, reason=reason, override=override)
        return self._decided(sport, record)

    def reject(self, sport: str, version: int, reason: str = "") -> results.DecisionResult:
        """Turn a version down."""
        from sidespin.approval.decisions import reject

        record = reject(self.settings, self._ready(sport), version, by=getpass.getuser(), reason=reason)
        return self._decided(sport, record)

    def rollback(self, sport: str, to: int | None = None, reason: str = "") -> results.DecisionResult:
        """Go back to an earlier champion; by default the one before."""
        from sidespin.approval.decisions import rollback

        record = rollback(self.settings, self._ready(sport), to, by=getpass.getuser(), reason=reason)
        return self._decided(sport, record)

    def promote(self, sport: str) -> results.DecisionResult:
        """Act on `approved_by` tags in MLflow, and bring its alias, its pages and data.dvc up to date."""
        from sidespin.approval.decisions import promote

        ledger = promote(self.settings, self._ready(sport))
        self.follow_data()
        self.follow_reports(sport)
        return results.DecisionResult(champion=ledger.champion, record=None)

    def doctor(self) -> list[Finding]:
        """Check settings, store, registry, Ray, decoders and weights, and try the fast paths on a GPU."""
        from sidespin.maintenance.doctor import Finding, examine

        try:
            self.check_store()
        except InfrastructureError as error:  # The other checks would write to it.
            return [Finding(name="store", state="fail", detail=str(error))]
        return list(examine(self.settings))

    def gc(
        self, dry_run: bool = False, *, confirm: Callable[[list[Garbage]], bool] = lambda _: True
    ) -> results.GcResult:
        """Free what nothing needs. `confirm` sees it first, and may turn this into a dry run."""
        from sidespin.maintenance.gc import find_garbage, free, put_back

        self.check_store()
        if not dry_run:
            put_back(self.store)
        garbage = find_garbage(self.settings)
        if garbage and not confirm(garbage):
            dry_run = True
        if garbage and not dry_run:
            garbage = free(self.settings, garbage)
        size = sum(item.entry.size for item in garbage)
        return results.GcResult(freed=not dry_run, bytes=size, files=[item.entry.key for item in garbage])

    def republish(self, sport: str, take_over: bool = False) -> results.RepublishResult:
        """Fill a new or emptied MLflow registry with the store's versions.

        With `take_over`, this copy or backup of a store replaces the one that the registry has followed.
        """
        from sidespin.approval.sync import sync
        from sidespin.registry.publishing import republish

        published = republish(self.settings, self._ready(sport), take_over)
        sync(self.settings, sport)
        return results.RepublishResult(published=published)

    @property
    def store(self) -> Store:
        return open_store(self.settings.store)

    @property
    def reports(self) -> Path:
        """Where commands write what people open. A read-only workspace gets a temporary folder."""
        folder = self.folder / "reports"
        if not os.access(folder if folder.exists() else self.folder, os.W_OK):
            return Path(tempfile.mkdtemp(prefix="sidespin-reports-"))
        folder.mkdir(exist_ok=True)
        return folder

    def lock(self, name: str) -> FileLock:
        """A lock among this machine's processes, which ends with its holder."""
        return FileLock(self.folder / ".sidespin" / f"{name}.lock")

    def check_store(self) -> None:
        """Raise unless the store is the one that this workspace has been using."""
        checks.check_store(self.folder, self.settings)

    def follow_data(self) -> None:
        """Point data.dvc at the newest data version, so that plain `dvc pull` fetches it."""
        with self.lock("data"):
            self.check_store()
            pointer = newest_version(self.store).pointer or dvc.write_manifest(self.store, {})
            dvc.point_at(self.folder, self.store, pointer)

    def follow_reports(self, sport: str) -> None:
        """Bring the sport's reports up to date with the ledger, in the store and in `reports`."""
        refresh_reports(self.store, sport, self.folder / "reports")

    def result_of(self, state: RunState) -> results.VersionResult:
        """Sum up a finished run, and write its report to `reports`."""
        report = standing = None
        if state.version and state.report:
            self.follow_reports(state.sport)
            ledger = read_ledger(self.store, state.sport)
            try:
                report = self._write_report(ledger, state.version)
            except InfrastructureError as error:  # A lost report must not fail every later run.
                log.warning("%s", error)
            standing = ledger.standing(state.version)
        return results.VersionResult(**dict(state) | {"report": report, "standing": standing})

    def _ready(self, sport: str) -> str:
        """What every command does first. Returns the sport's name."""
        name = sport_named(sport).name
        self.check_store()
        look_for_folders_near(self.folder)
        return name

    def _write_report(self, ledger: Ledger, version: int, approved: bool = False) -> Path:
        page = (approved_page if approved else current_page)(self.store, ledger, version)
        path = self.reports / copy_name(ledger.sport, version, approved)
        path.write_bytes(page)
        return path

    def _decided(self, sport: str, record: LedgerEntry | None) -> results.DecisionResult:
        self.follow_reports(sport)
        return results.DecisionResult(champion=read_ledger(self.store, sport).champion, record=record)

    def _run_lock(self, sport: str) -> AcquireReturnProxy:
        """Two runs at once would register one version too, but only after both had trained it."""
        lock = self.lock(sport)
        try:
            return lock.acquire(blocking=False)
        except TimeoutError:
            log.info("Waiting for another %s run in this workspace to end.", sport)
            return lock.acquire()


def _paths(given: Sequence[str | Path]) -> list[str]:
    if not given or not all(isinstance(path, str | os.PathLike) for path in given):
        raise InputError("Give one path or more, each as an argument of its own: write a list as *paths.")
    return [os.path.expanduser(path) for path in given]  # noqa: PTH111 (Path would mangle s3://)
