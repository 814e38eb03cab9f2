"""A workspace whose store is missing, that is read-only, that has moved, or that lies at an awkward path."""

import os
import shutil
import subprocess
import sys

import pytest

from sidespin.hashing import digest
from sidespin.runs.lineage import with_revisions
from sidespin.runs.records import Selection
from sidespin.steps.pin import pin
from sidespin.storage.keys import extraction_key
from sidespin.workspace import Workspace
from sidespin_models.encoders.weights import weights_folder
from sidespin_models.errors import InfrastructureError, InputError
from tests.workspaces import change_settings


def files(folder):
    return {path: path.stat().st_ctime_ns for path in folder.rglob("*")}


@pytest.mark.parametrize("fault", ["gone", "unmounted", "mistyped", "another"])
def test_a_missing_store_stops_every_command_and_nothing_is_written(released, cups, tmp_path, fault):
    if fault == "mistyped":
        released = change_settings(released.folder, store="stoer")
    else:
        (released.folder / "store").rename(tmp_path / "away")
    if fault == "unmounted":
        (released.folder / "store").mkdir()
    if fault == "another":
        Workspace.create(tmp_path / "other")
        (tmp_path / "other" / "store").rename(released.folder / "store")
    before = files(released.folder)
    calls = dict.fromkeys(("status", "run", "history", "report", "promote", "republish"), ("skating",))
    calls |= {"add": ("skating", cups[0]), "predict": ("skating", cups[0]), "gc": ()}
    for name, arguments in calls.items():
        with pytest.raises(InfrastructureError, match=r"Mount its disk, or correct `store`"):
            getattr(released, name)(*arguments)
    assert [(finding.name, finding.state) for finding in released.doctor()] == [("store", "fail")]
    assert files(released.folder) == before


def test_without_data_dvc_the_registry_tells_that_the_store_is_missing(released):
    (released.folder / "data.dvc").unlink()
    shutil.rmtree(released.folder / "store")
    for call in (released.status, lambda: pin(released.settings, "skating")):
        with pytest.raises(InfrastructureError, match="is missing or empty, although MLflow"):
            call()


def test_a_workspace_without_data_can_be_pointed_at_a_new_store(workspace, cups, tmp_path):
    workspace = change_settings(workspace.folder, store=str(tmp_path / "disk" / "store"))
    assert workspace.status()["skating"].data_version == 0
    assert not (tmp_path / "disk").exists()
    assert workspace.add("skating", cups[0]).data_version == 1

    workspace = change_settings(workspace.folder, store="third")
    with pytest.raises(InfrastructureError, match=r"delete .*data\.dvc"):
        workspace.status()
    (workspace.folder / "data.dvc").unlink()
    assert workspace.add("skating", cups[1]).data_version == 1


def test_looking_writes_nothing_even_where_a_cache_is_cold_or_damaged(released):
    for entry in list(released.store.entries("data/validations/"))[:2]:
        released.store.write(entry.key, b"damaged")
    (released.folder / "data.dvc").unlink()
    before = files(released.folder)
    assert [len(status.competitions) for status in released.status().values()] == [6, 1, 0]
    released.history("skating")
    released.gc(dry_run=True)
    assert files(released.folder) == before


def test_a_read_only_workspace_can_be_looked_at(released, tmp_path):
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"]).returncode:
        pytest.skip("this machine does not let a process mount a folder read-only")
    folder = shutil.copytree(released.folder, tmp_path / "archive")
    looking = """if True:
        import sidespin, sys
        workspace = sidespin.open(sys.argv[1])
        print(workspace.status()["skating"].champion, len(workspace.history("skating")))
        print(workspace.report("skating").report.is_file())
        print(len(workspace.predict("skating", workspace.folder / "new" / "skating")))
    """
    script = 'mount --bind -o ro "$2" "$2" && "$0" -c "$1" "$2"'
    line = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, sys.executable, looking, folder]
    finished = subprocess.run(
        line, capture_output=True, text=True, env=os.environ | {"TMPDIR": str(tmp_path)}
    )
    assert finished.stdout.split() == ["1", "1", "True", "2"], finished.stderr


@pytest.mark.parametrize("name", ["new?", "my%20rink", "/".join(["long" * 50] * 3), os.fsdecode(b"\xe9")])
def test_a_path_that_cannot_work_is_refused_by_name_before_anything_is_written(tmp_path, name):
    with pytest.raises(InputError, match=str(tmp_path)):
        Workspace.create(tmp_path / name / "rink")
    assert list(tmp_path.iterdir()) == []


def test_a_tmpdir_that_cannot_work_is_refused_by_name(workspace, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", "/my%20files")
    with pytest.raises(InputError, match="TMPDIR is /my%20files"):
        Workspace.open(workspace.folder)


def test_other_awkward_paths_work(released, tmp_path, monkeypatch):
    temporary = tmp_path / "tmp? #1 100%"
    temporary.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    moved = Workspace.open(released.folder.rename(tmp_path / "Zoë's #1; 100% [a&b] +$x"))
    assert moved.approve("skating", 2, "a test", override=True).champion == 2
    assert sorted(tmp_path.iterdir()) == sorted([temporary, moved.folder])


def test_an_encoder_folder_moves_with_its_workspace_and_no_key_changes(workspace, tmp_path):
    def recipe(workspace):
        return with_revisions(workspace.store, workspace.settings.skating)

    (workspace.folder / "encoder").mkdir()
    (workspace.folder / "encoder" / "config.json").write_text("{}")
    features = {"video_encoder": "./encoder", "sound_encoder": None}
    stored = recipe(change_settings(workspace.folder, skating={"features": features}))
    empty = {"samples": [], "quarantined": [], "held_back": {}, "other_kinds": []}
    selection = Selection(kind="video", recipe=stored.model_dump(mode="json"), fingerprint="", **empty)
    selection.save(workspace.store, digest(selection))

    moved = Workspace.open(workspace.folder.rename(tmp_path / "moved"))
    assert weights_folder(stored.features.video_encoder) == moved.folder / "encoder"
    assert extraction_key(recipe(moved)) == extraction_key(stored)

    (moved.folder / "encoder" / "config.json").write_text('{"another": "model"}')
    assert extraction_key(recipe(moved)) != extraction_key(stored)
    with pytest.raises(InputError, match="encoder"):
        weights_folder(stored.features.video_encoder)
