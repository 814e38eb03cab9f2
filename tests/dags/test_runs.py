"""The DAGs run by real Airflow. Those runs that train are in tests/integration, and in the demo."""

import multiprocessing
import sqlite3
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, suppress
from functools import cache
from html import unescape
from types import SimpleNamespace

import pytest
import yaml

from sidespin.data.versions import newest_version
from sidespin.registry.ledger import Candidate, Ledger, LedgerEntry
from sidespin.runs import lineage
from sidespin.runs.records import Plan
from sidespin.services.dag_runner import dag_runner
from sidespin.workspace import Workspace
from sidespin_models.errors import InfrastructureError, InputError
from tests.competitions import skating_competition
from tests.workspaces import tiny_workspace


@cache
def begun(folder):
    block = dag_runner(Workspace.open(folder))
    return block, block.__enter__()


def run_dag(folder, work, *arguments):
    return getattr(begun(folder)[1], work)(*arguments)


def ingest_while_one_is_unreadable(folder, competition):
    from sidespin.data import uploads

    def take_snapshot(store, sport, source, earlier, real=uploads.take_snapshot):
        if source.name == competition:
            raise InfrastructureError("The disk has failed.")
        return real(store, sport, source, earlier)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(uploads, "take_snapshot", take_snapshot)
        return run_dag(folder, "ingest", "skating")


def tune_here(folder, *form):
    begun(folder)
    from tests.shortcuts import workers_here

    with workers_here():
        return run_dag(folder, "tune", "skating", *form)


def waits(folder, entries, versions):
    """Whether promotion goes on waiting for the versions, when the ledger has these entries."""
    begun(folder)
    from sidespin.approval import decisions as promote
    from sidespin_dags.promote import candidates, decision

    ledger = Ledger("skating")
    for number, entry in enumerate(entries, start=1):
        ledger.apply(entry.model_copy(update={"number": number}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(promote, "promote", lambda *_: ledger)
        patch.setattr("sidespin_dags.promote.write_note", len)
        woken = SimpleNamespace(run_type="asset_triggered")
        return not decision.function("skating", versions or candidates.function("skating", woken))


def sweep_is_skipped(folder):
    begun(folder)
    from airflow.sdk.exceptions import AirflowSkipException

    from sidespin_dags.promote import candidates

    notes = []
    with pytest.MonkeyPatch.context() as patch, suppress(AirflowSkipException):
        patch.setattr("sidespin_dags.promote.write_note", notes.append)
        candidates.function("skating", SimpleNamespace(run_type="scheduled"))
        return False
    return notes


def notices_of_failure(folder, announced):
    begun(folder)
    from sidespin_dags import wiring

    notices, exception = [], (wiring.AlreadyAnnounced if announced else OSError)("It is bad.")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wiring, "notify", notices.append)
        wiring.notify_failure(
            {"ti": SimpleNamespace(dag_id="a", task_id="b", run_id="c"), "exception": exception}
        )
    return len(notices)


def ingest_after_an_upgrade(folder):
    with pytest.MonkeyPatch.context() as patch:
        begun(folder)
        patch.setenv(lineage.PRELOADED, lineage.installed_software())
        run_dag(folder, "ingest", "strokes")
        patch.setattr(lineage, "file_hash", lambda path: "edited")
        with pytest.raises(InfrastructureError, match="start it again"):
            run_dag(folder, "ingest", "strokes")


def note_of(folder, *parts):
    begun(folder)
    from sidespin_dags import notes

    written = []
    context = {"ti": SimpleNamespace(update_dagrun_note=written.append)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(notes, "get_current_context", lambda: context)
        notes.write_note(*parts)
    return written[-1]


class Airflow:
    def __init__(self, workspace, process):
        self.workspace, self.process = workspace, process
        self.inbox = workspace.folder / "inbox" / "skating"

    def call(self, function, *arguments):
        return self.process.submit(function, self.workspace.folder, *arguments).result()

    def run(self, work, *arguments):
        return self.call(run_dag, work, *arguments)

    def rows(self, query):
        with closing(sqlite3.connect(self.workspace.folder / ".sidespin/dag-runner/airflow.db")) as database:
            return database.execute(query).fetchall()

    def announcements(self):
        return len(self.rows("SELECT id FROM asset_event"))

    def last_run(self):
        """Its state and its note."""
        query = "SELECT state, content FROM dag_run LEFT JOIN dag_run_note ON dag_run_id = id ORDER BY id"
        return self.rows(query)[-1]

    def last_states(self):
        newest = "SELECT run_id FROM dag_run ORDER BY id DESC LIMIT 1"
        return dict(self.rows(f"SELECT task_id, state FROM task_instance WHERE run_id = ({newest})"))


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        airflow = Airflow(tiny_workspace(tmp_path_factory.mktemp("workspace")), process)
        airflow.run("ingest", "strokes")
        assert airflow.last_run() == ("success", "**sidespin:** Nothing is new in the inbox.")
        yield airflow


def test_the_asset_is_updated_only_when_the_data_changes(airflow):
    before, pointer = airflow.announcements(), (airflow.workspace.folder / "data.dvc").read_text()
    skating_competition(airflow.inbox, 1)
    skating_competition(airflow.inbox, 2).rename(airflow.inbox / "{{ 6 * 7 }} $(date) cup.sh")
    ingested = airflow.run("ingest", "skating")
    assert (ingested.changed, ingested.accepted) == (True, 16)
    assert "{{ 6 * 7 }} $(date) cup.sh" in newest_version(airflow.workspace.store).of("skating").competitions
    assert (airflow.workspace.folder / "data.dvc").read_text() != pointer
    assert airflow.announcements() == before + 1
    state, note = airflow.last_run()
    assert state == "success"
    assert "Taken in: cup-01, {{ 6 * 7 }} $(date) cup.sh. Rows: 16 accepted, 0 quarantined." in unescape(note)

    (skating_competition(airflow.inbox, 3) / "labels.csv").write_text("video,tes,pcs\n00.npy,high,low\n")
    sheet = airflow.inbox / "cup-01" / "labels.csv"
    sheet.write_bytes(sheet.read_bytes())
    ingested = airflow.run("ingest", "skating")
    assert (ingested.changed, list(ingested.held_back)) == (False, ["cup-03"])
    assert airflow.announcements() == before + 1
    state, note = airflow.last_run()
    assert (state, note.splitlines()[0]) == ("failed", "**sidespin:** **Held back:** cup-03.")
    assert ingested.held_back["cup-03"][:20] in note
    assert [task for task, state in airflow.last_states().items() if state == "failed"] == ["none_held_back"]


def test_a_competition_that_fails_fails_the_run_but_blocks_no_other(airflow):
    before = airflow.announcements()
    for number in (4, 5):
        skating_competition(airflow.inbox, number)
    with pytest.raises(InfrastructureError, match="The disk has failed"):
        airflow.call(ingest_while_one_is_unreadable, "cup-04")
    assert "cup-05" in newest_version(airflow.workspace.store).of("skating").competitions
    assert airflow.announcements() == before + 1
    assert airflow.last_states()["all_taken_in"] == "upstream_failed"
    assert "**Failed:** cup-04. Taken in: cup-05." in airflow.last_run()[1]
    assert airflow.run("ingest", "skating").accepted == 8


def test_a_held_back_competition_shows_until_it_is_dismissed_and_blocks_no_other(airflow):
    if "cup-03" not in airflow.workspace.status("skating")["skating"].held_back:
        (skating_competition(airflow.inbox, 3) / "labels.csv").write_text("video,tes,pcs\n00.npy,high,low\n")
    before = airflow.announcements()
    skating_competition(airflow.inbox, 6)
    assert airflow.run("ingest", "skating").accepted == 8
    state, note = airflow.last_run()
    assert (state, airflow.announcements()) == ("failed", before + 1)
    assert "**Held back:** cup-03. Taken in: cup-06." in note

    airflow.workspace.remove("skating", "cup-03")
    airflow.run("ingest", "skating")
    assert airflow.last_run()[0] == "success"
    assert [airflow.call(notices_of_failure, announced) for announced in (True, False)] == [0, 1]


def test_a_task_refuses_to_mix_preloaded_code_with_an_upgrade(airflow):
    airflow.call(ingest_after_an_upgrade)
    assert airflow.rows("SELECT state FROM dag_run ORDER BY id")[-2:] == [("success",), ("failed",)]


def test_a_note_fits_and_keeps_names_as_text(airflow):
    note = airflow.call(note_of, "First.", "![x](y) " * 500, "More." * 100)
    assert len(note) <= 1000
    assert "[x]" not in note and "![x](y)" in unescape(note)


def test_the_form_is_pinned_and_a_run_with_nothing_to_do_skips(airflow):
    state = airflow.run("retrain", "strokes", ["seed=7", " "])
    assert state.outcome == "not_enough_data"
    plan = Plan.load(airflow.workspace.store, state.plan)
    assert (plan.purpose, plan.overrides, plan.settings["seed"]) == ("experiment", ["seed=7"], 7)
    states = airflow.last_states()
    assert states.pop("pin") == "success"
    assert set(states.values()) == {"skipped"}
    assert "Skipped. Training needs 4 valid strokes" in airflow.last_run()[1]

    with pytest.raises(InputError, match="no data version 99"):
        airflow.run("retrain", "strokes", [], 99)


def test_a_search_takes_its_form_and_leaves_the_best_settings_in_the_note(airflow, tmp_path):
    airflow.workspace.add("skating", *(skating_competition(tmp_path, number) for number in range(11, 17)))
    result = airflow.call(tune_here, ["model.training.batch=[4]", " "], 2)
    assert [trial["settings"]["model.training.batch"] for trial in result["trials"]] == [16, 4]
    state, note = airflow.last_run()
    assert state == "success"
    assert yaml.safe_load(note.split("```")[1].removeprefix("yaml")) == result["best"]


def test_a_scheduled_promotion_that_finds_nothing_is_skipped(airflow):
    assert airflow.call(sweep_is_skipped) == ["No version waits for a decision."]


def proposed(version, scheduled=True):
    candidate = Candidate.model_construct(
        generation=0, recency=(version, 1), scheduled=scheduled, verdict="pass", report_url=None
    )
    return LedgerEntry(action="proposed", version=version, candidate=candidate)


@pytest.mark.parametrize(
    ("entries", "versions", "expected"),
    [
        ([], None, False),
        ([proposed(1)], None, True),
        ([proposed(1), LedgerEntry(action="approved", version=1)], [1], False),
        ([proposed(1), LedgerEntry(action="rejected", version=1)], [1], False),
        ([proposed(1), proposed(2)], [1], False),
        ([proposed(1), proposed(2, scheduled=False)], [1], True),
        (
            [proposed(1, scheduled=False), proposed(2), LedgerEntry(action="rejected", version=2)],
            [1, 2],
            True,
        ),
        (
            [proposed(1, scheduled=False), proposed(2), LedgerEntry(action="approved", version=2)],
            [1, 2],
            False,
        ),
    ],
    ids=["none", "open", "approved", "rejected", "superseded", "experiment", "experiment left", "lapsed"],
)
def test_promotion_waits_while_one_of_its_candidates_is_open(airflow, entries, versions, expected):
    assert airflow.call(waits, entries, versions) == expected
