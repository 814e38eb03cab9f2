import re
import time

import pytest

from sidespin.approval.decisions import approve
from sidespin.data.dvc import object_key
from sidespin.data.ingestor import Ingestor
from sidespin.data.versions import DataVersion, Snapshot, newest_version
from sidespin.maintenance.gc import DAY, find_garbage, free
from sidespin.orchestration.runner import run_steps
from sidespin.registry.ledger import LedgerEntry
from sidespin.steps.ingest import add, remove
from sidespin.steps.pin import pin_evaluation
from sidespin.storage.feature_cache import stored_features
from sidespin.storage.local import LocalStore
from tests.competitions import read_sheet, skating_competition, write_sheet
from tests.shortcuts import trained_here
from tests.workspaces import dvc_pull, sidespin_json


def collected(workspace, days):
    later = time.time() + days * DAY
    return {item.kind for item in free(workspace.settings, find_garbage(workspace.settings, later), later)}


def test_nothing_young_is_touched(candidate):
    assert sidespin_json(candidate, "gc") == {"freed": True, "bytes": 0, "files": []}


def test_a_running_job_keeps_what_it_needs(candidate, tmp_path):
    add(candidate.settings, "skating", [str(skating_competition(tmp_path, 7))])
    run = trained_here(candidate)
    collected(candidate, days=3)
    assert run_steps(candidate.settings, run.state, ["evaluate", "gate", "register"]).version == 2


def test_abandoned_work_goes_and_versions_and_data_stay_whole(candidate, tmp_path):
    add(candidate.settings, "skating", [str(skating_competition(tmp_path, 7))])
    trained_here(candidate)
    remove(candidate.settings, "skating", "cup-07")
    bad = skating_competition(tmp_path, 8)
    add(
        candidate.settings, "skating", [str(write_sheet(bad, [row | {"tes": -1} for row in read_sheet(bad)]))]
    )
    candidate.store.write("features/00/.unfinished-1234", b"half")

    kinds = {"uploads that no data version holds", "features", "weights", "run records", "half-written files"}
    assert collected(candidate, days=30) == kinds
    assert len(stored_features(candidate.store)) == 48
    assert collected(candidate, days=30) == set()
    assert run_steps(candidate.settings, pin_evaluation(candidate.settings, "skating", 1)).verdict == "pass"
    assert approve(candidate.settings, "skating", 1, by="ana")
    candidate.follow_data()
    dvc_pull(candidate.folder)
    assert len(list((candidate.folder / "data").rglob("*.npy"))) == 48


def test_whatever_a_kept_record_names_is_kept(candidate):
    """Follows every hash in the records' text, so it finds a reference that a record does not declare."""
    store = candidate.store
    by_hash = {}
    for entry in store.entries(""):
        if name := re.search(r"(files/md5/(..)/)?([0-9a-f]{30,64})(\.json|\.dir)?$", entry.key):
            by_hash.setdefault((name[2] or "") + name[3], []).append(entry.key)
    waiting = [kind.key(name) for kind in (LedgerEntry, DataVersion) for name in kind.names(store)]
    named = set()
    while waiting:
        hashes = re.findall(r"[0-9a-f]{32,64}", store.read(waiting.pop()).decode())
        new = {key for name in hashes for key in by_hash.get(name, ())} - named
        named |= new
        waiting += [key for key in new if key.endswith(".json")]
    assert {key.split("/")[0] for key in named} == {"blobs", "data", "dvc", "runs"}

    collected(candidate, days=30)
    assert [key for key in named if not store.exists(key)] == []


@pytest.fixture
def corrected(workspace, tmp_path):
    """A folder whose uploads are garbage, as it was held back, and whose sheet has since been corrected."""
    folder = skating_competition(tmp_path, 1)
    rows = read_sheet(folder)
    assert workspace.add("skating", write_sheet(folder, [row | {"tes": -1} for row in rows])).held_back
    return write_sheet(folder, rows)


def assert_whole(workspace):
    [entry] = newest_version(workspace.store).of("skating").competitions.values()
    files = Snapshot.load(workspace.store, entry.snapshot).files.values()
    assert [workspace.store.exists(object_key(file.md5)) for file in files] == [True] * 9


def first(monkeypatch, owner, method, action):
    """Run `action` just before the method's next call."""
    original = getattr(owner, method)

    def overtaken(*arguments):
        monkeypatch.setattr(owner, method, original)
        action()
        return original(*arguments)

    monkeypatch.setattr(owner, method, overtaken)


def test_gc_during_an_add_frees_nothing_that_it_commits(workspace, corrected, monkeypatch):
    first(monkeypatch, Ingestor, "admit", lambda: collected(workspace, days=2))
    assert workspace.add("skating", corrected).accepted == 8
    assert_whole(workspace)


@pytest.mark.parametrize("method", ["move", "delete"])
def test_an_add_during_gc_loses_nothing(workspace, corrected, monkeypatch, method):
    first(monkeypatch, LocalStore, method, lambda: workspace.add("skating", corrected))
    collected(workspace, days=2)
    assert_whole(workspace)
