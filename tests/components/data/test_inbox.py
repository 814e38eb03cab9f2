from pathlib import Path

import pytest

from sidespin.data.versions import newest_version
from sidespin.steps.ingest import add, ingest, look, remove
from tests.competitions import read_sheet, skating_competition, write_sheet
from tests.workspaces import change_settings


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
    intake = swept(workspace)
    assert (intake.accepted, intake.data_version) == (7, 2)


@pytest.mark.parametrize("late", ["labels.csv", "03.npy"])
def test_an_unfinished_upload_waits_for_the_next_look(workspace, inbox, tmp_path, late):
    folder, other = skating_competition(inbox, 1), skating_competition(inbox, 2)
    (folder / late).rename(tmp_path / late)
    intake = swept(workspace)
    assert (intake.waiting, intake.quarantined) == ([folder.name], [])
    assert list(newest_version(workspace.store).of("skating").competitions) == [other.name]
    (tmp_path / late).rename(folder / late)
    assert swept(workspace).accepted == 8


def test_patience_ends_and_a_bad_competition_is_announced_once(workspace, inbox, webhook):
    workspace = change_settings(workspace.folder, schedule={"patience_seconds": 0})
    (skating_competition(inbox, 1) / "03.npy").unlink()
    (skating_competition(inbox, 2) / "labels.csv").unlink()
    intake = swept(workspace)
    assert (intake.accepted, len(intake.quarantined), list(intake.held_back)) == (7, 1, ["cup-02"])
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
