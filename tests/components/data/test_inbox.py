from pathlib import Path

import pytest

from sidespin.data.ingestor import IngestResult
from sidespin.data.versions import newest_version
from sidespin.steps.ingest import add, ingest, look, remove
from tests.competitions import read_sheet, skating_competition, skating_rows, write_sheet
from tests.workspaces import change_settings, copied


@pytest.fixture
def inbox(workspace):
    return Path(workspace.settings.inbox, "skating")


def swept(workspace):
    return ingest(workspace.settings, "skating", look(workspace.settings, "skating"))


def touch(folder):
    for path in folder.iterdir():
        path.touch()


def test_a_competition_is_taken_once_and_again_when_it_changes(workspace, inbox):
    folder = skating_competition(inbox, 1)
    assert (swept(workspace).accepted, look(workspace.settings, "skating")) == (8, [])
    touch(folder)
    assert not swept(workspace).changed
    write_sheet(folder, read_sheet(folder)[:7])
    ingested = swept(workspace)
    assert (ingested.accepted, ingested.data_version) == (7, 2)


@pytest.mark.parametrize("late", ["labels.csv", "03.npy"])
def test_an_unfinished_upload_waits_for_the_next_look(workspace, inbox, tmp_path, late):
    folder, other = skating_competition(inbox, 1), skating_competition(inbox, 2)
    (folder / late).rename(tmp_path / late)
    ingested = swept(workspace)
    assert (ingested.waiting, ingested.quarantined) == ([folder.name], [])
    assert list(newest_version(workspace.store).of("skating").competitions) == [other.name]
    (tmp_path / late).rename(folder / late)
    assert swept(workspace).accepted == 8


def test_patience_ends_and_a_bad_competition_is_announced_once(workspace, inbox, webhook):
    workspace = change_settings(workspace.folder, schedule={"patience_seconds": 0})
    (skating_competition(inbox, 1) / "03.npy").unlink()
    (skating_competition(inbox, 2) / "labels.csv").unlink()
    ingested = swept(workspace)
    assert (ingested.accepted, len(ingested.quarantined), list(ingested.held_back)) == (7, 1, ["cup-02"])
    assert swept(workspace).held_back == {}
    assert len(webhook) == 1


def test_a_removed_competition_comes_back_only_changed(workspace, inbox):
    folder = skating_competition(inbox, 1)
    swept(workspace)
    remove(workspace.settings, "skating", folder.name)
    touch(folder)
    assert not swept(workspace).changed
    write_sheet(folder, read_sheet(folder)[:7])
    assert swept(workspace).accepted == 7


def test_the_inbox_does_not_undo_a_correction_added_by_hand(workspace, inbox, tmp_path):
    folder = skating_competition(inbox, 1)
    swept(workspace)
    corrected = skating_competition(tmp_path, 1)
    add(workspace.settings, "skating", [str(write_sheet(corrected, read_sheet(corrected)[:7]))])
    touch(folder)
    assert not swept(workspace).changed


def test_moving_the_workspace_undoes_no_correction(workspace, inbox, tmp_path):
    skating_competition(inbox, 1)
    swept(workspace)
    corrected = skating_competition(tmp_path, 1)
    add(workspace.settings, "skating", [str(write_sheet(corrected, read_sheet(corrected)[:7]))])
    assert not swept(copied(workspace, tmp_path / "moved")).changed


def test_clearing_videos_out_of_the_inbox_takes_nothing_out_of_the_data(workspace, inbox):
    folder = skating_competition(inbox, 1)
    swept(workspace)
    (folder / "00.npy").unlink()
    assert swept(workspace) == IngestResult(data_version=1)
    assert look(workspace.settings, "skating") == []


def test_a_held_back_competition_is_taken_once_its_remedy_is_applied(workspace, inbox, tmp_path, webhook):
    old, new = tmp_path / "worlds", inbox / "worlds"
    for number, folder in enumerate((old, new)):
        write_sheet(folder, skating_rows(folder, number))
        (folder / "LICENSE.txt").write_text("the same every year")
    add(workspace.settings, "skating", [str(old)])
    assert list(swept(workspace).held_back) == ["worlds"]
    add(workspace.settings, "skating", [str(skating_competition(tmp_path, 5))])
    assert (list(swept(workspace).held_back), len(webhook)) == (["worlds"], 1)
    remove(workspace.settings, "skating", "worlds")
    assert swept(workspace).accepted == 8


def test_what_cannot_be_seen_is_said(workspace, inbox, tmp_path, caplog):
    (inbox / "linked").symlink_to(skating_competition(tmp_path, 1))
    assert look(workspace.settings, "skating") == []
    assert "linked is a link to a folder" in caplog.text
    look(change_settings(workspace.folder, inbox="inbxo").settings, "skating")
    assert "inbxo does not exist" in caplog.text
