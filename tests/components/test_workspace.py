"""The Python API, and that the command line prints what it returns."""

import getpass
import subprocess
import sys

import pytest
from pydantic_core import to_jsonable_python

import sidespin
from sidespin_models.errors import InputError
from tests.competitions import skating_competition
from tests.workspaces import sidespin_json


def test_importing_the_package_loads_no_other_library():
    script = "import sys; before = set(sys.modules); import sidespin; print(*set(sys.modules) - before)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    packages = {name.partition(".")[0] for name in loaded.split()}
    assert packages - sys.stdlib_module_names == {"sidespin", "sidespin_models"}


def test_a_folder_is_opened_by_name_or_path(workspace, tmp_path):
    assert sidespin.open(str(workspace.folder)) == sidespin.open(workspace.folder) == workspace
    with pytest.raises(InputError, match="is not a workspace"):
        sidespin.open(tmp_path)


def test_every_method_refuses_an_unknown_sport(workspace):
    calls = dict.fromkeys(("run", "status", "report", "history", "rollback", "promote", "republish"), ())
    calls |= dict.fromkeys(("evaluate", "reproduce", "approve", "reject"), (1,))
    calls |= dict.fromkeys(("add", "remove", "predict"), ("cup",))
    for name, arguments in calls.items():
        with pytest.raises(InputError, match="Choose from: skating, strokes"):
            getattr(workspace, name)("curling", *arguments)


def test_a_side_that_a_sheet_would_refuse_is_refused(workspace):
    with pytest.raises(InputError, match="banana"):
        workspace.predict("strokes", __file__, side="banana")


def test_data_dvc_follows_what_is_added_and_removed(workspace, cups, tmp_path):
    pointer = workspace.folder / "data.dvc"
    added = workspace.add("skating", cups[0], skating_competition(tmp_path, 2))
    with_both = pointer.read_text()
    assert (added.data_version, added.accepted) == (1, 16)
    assert workspace.remove("skating", "cup-02").model_dump() == {"removed": "cup-02", "data_version": 2}
    assert pointer.read_text() != with_both
    assert [one.name for one in workspace.status("skating")["skating"].competitions] == ["cup-01"]


@pytest.mark.fresh_smoke_test
@pytest.mark.usefixtures("forks")
def test_from_candidate_to_standings_in_silence(candidate, tmp_path, capfd):
    approved = candidate.approve("skating", 1, "fine")
    assert (approved.champion, approved.record.by, approved.record.reason) == (1, getpass.getuser(), "fine")
    assert candidate.approve("skating", 1).record is None
    assert candidate.history("skating") == [approved.record]
    assert candidate.promote("skating").champion == 1
    assert candidate.republish("skating").published == []

    result = candidate.run("skating")
    assert (result.outcome, result.version, result.standing) == ("up_to_date", 1, "champion")
    assert result.report == candidate.report("skating").report == candidate.reports / "skating-1.html"

    folder = skating_competition(tmp_path, 9)
    predicted = candidate.predict("skating", str(folder / "00.npy"), folder)
    assert len(predicted) == 1 + 8
    assert predicted[0].answer.scores.tes == pytest.approx(predicted[1].answer.scores.tes)
    assert list(to_jsonable_python(predicted[0])) == [
        "video",
        "scores",
        "timeline",
        "intervals",
        "warnings",
        "version",
        "seen_in_training",
    ]
    assert len((candidate.reports / "skating-cup-09.csv").read_text().splitlines()) == 1 + 8
    assert capfd.readouterr().out == ""

    printed = sidespin_json(candidate, "run", "skating")
    assert to_jsonable_python(result) == printed
    assert " ".join(printed) == (
        "sport extracted outcome message version verdict metrics "
        "report_url mlflow_run mlflow_url report inbox"
    )


def test_gc_frees_nothing_in_a_dry_run_or_unconfirmed(workspace, monkeypatch):
    monkeypatch.setattr("sidespin.maintenance.gc.GRACE", -1)
    key = "runs/checkpoints/old"
    workspace.store.write(key, b"123")
    found = workspace.gc(dry_run=True)
    assert not found.freed and key in found.files
    assert workspace.gc(confirm=lambda garbage: False) == found
    assert workspace.store.exists(key)
    assert workspace.gc().model_dump() == found.model_dump() | {"freed": True}
    assert not workspace.store.exists(key)


def test_natural_slips_are_understood_or_explained(workspace, monkeypatch):
    monkeypatch.setenv("HOME", str(workspace.folder.parent))
    assert sidespin.open(f"~/{workspace.folder.name}").folder == workspace.folder
    assert workspace.run("skating", "seed=1").outcome == "not_enough_data"
    for paths in ((), (["a", "b"],)):
        for method in (workspace.add, workspace.predict):
            with pytest.raises(InputError, match="argument of its own"):
                method("skating", *paths)
