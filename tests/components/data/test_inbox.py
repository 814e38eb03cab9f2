import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest

from sidespin.data.ingestor import IngestResult
from sidespin.data.versions import newest_version
from sidespin.maintenance.gc import DAY, find_garbage, free
from sidespin.steps.ingest import add, ingest, look, remove
from sidespin_models.errors import InputError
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


def routines(workspace):
    return {one.name: one.samples for one in workspace.status("skating")["skating"].competitions}


@pytest.mark.parametrize("change", ["corrected", "removed"])
def test_stray_files_undo_neither_a_correction_nor_a_removal(workspace, inbox, tmp_path, change):
    workspace = change_settings(workspace.folder, schedule={"patience_seconds": 0})
    folder = skating_competition(inbox, 1)
    swept(workspace)
    if change == "removed":
        workspace.remove("skating", folder.name)
    else:
        corrected = skating_competition(tmp_path, 1)
        workspace.add("skating", write_sheet(corrected, read_sheet(corrected)[:7]))
    for mischief in (
        lambda: (folder / "protocol.pdf").write_text("as printed"),
        lambda: (folder / "protocol.pdf").write_text("as printed again"),
        lambda: (folder / "labels.xlsx").write_text("a second sheet"),
        lambda: (folder / "labels.xlsx").rename(folder / "old.xlsx"),
        lambda: shutil.rmtree(Path(workspace.store.url("data/receipts"))),
        lambda: (folder / "00.npy").unlink(),
        lambda: write_sheet(folder, read_sheet(folder)[::-1]),
    ):
        mischief()
        assert swept(workspace) == IngestResult(data_version=2)


def test_files_deleted_from_the_inbox_stay_in_the_data_through_later_changes(workspace, inbox):
    workspace = change_settings(workspace.folder, schedule={"patience_seconds": 0})
    folder = skating_competition(inbox, 1)
    swept(workspace)
    (folder / "done").mkdir()
    (folder / "00.npy").rename(folder / "done" / "00.npy")
    for name in ("01.npy", "02.npy"):
        (folder / name).unlink()
    swept(workspace)
    first, *rest = read_sheet(folder)
    write_sheet(folder, [first | {"tes": 33}, *rest])
    ingested = swept(workspace)
    assert (ingested.changed, ingested.accepted, ingested.quarantined) == (True, 8, [])
    (folder / "labels.csv").unlink()
    (folder / "notes.txt").write_text("cleared out")
    assert (swept(workspace).held_back, routines(workspace)) == ({}, {"cup-01": 8})


def test_deleting_the_second_sheet_releases_a_held_back_folder(workspace, inbox):
    workspace = change_settings(workspace.folder, schedule={"patience_seconds": 0})
    second = skating_competition(inbox, 1) / "labels.xlsx"
    second.write_text("a second sheet")
    assert "Keep the one" in swept(workspace).held_back["cup-01"]
    second.unlink()
    assert swept(workspace).accepted == 8


def test_a_renamed_folder_is_called_that_and_the_remedy_works(workspace, inbox):
    folder = skating_competition(inbox, 1)
    swept(workspace)
    folder.rename(inbox / "worlds")
    assert "`sidespin remove skating cup-01`" in swept(workspace).held_back["worlds"]
    workspace.remove("skating", "cup-01")
    swept(workspace)
    assert routines(workspace) == {"worlds": 8}


def test_what_cannot_be_taken_in_is_named_and_stops_nothing_else(workspace, inbox, caplog):
    folder = skating_competition(inbox, 1)
    (folder / os.fsdecode(b"r\xe9sultats.pdf")).write_text("from an old zip file")
    (folder / "loop").symlink_to("loop")
    os.mkfifo(folder / "pipe")
    misnamed = skating_competition(inbox, 2).rename(inbox / os.fsdecode(b"troph\xe9e"))
    assert swept(workspace).accepted == 8
    assert all(name in caplog.text for name in (r"r\xe9sultats.pdf", r"troph\xe9e", "pipe"))
    with pytest.raises(InputError, match=r"troph.xe9e is not UTF-8"):
        workspace.add("skating", misnamed)


def test_adding_a_part_of_a_competition_says_what_is_dropped(workspace, tmp_path):
    folder = skating_competition(tmp_path, 1)
    workspace.add("skating", folder)
    [warning] = workspace.add("skating", write_sheet(folder, read_sheet(folder)[:1])).warnings
    assert "1 of the 8 routines" in warning


@pytest.mark.parametrize("change", ["corrected", "removed"])
def test_videos_and_sidecars_undo_neither_a_correction_nor_a_removal(workspace, inbox, tmp_path, change):
    workspace = change_settings(workspace.folder, schedule={"patience_seconds": 0})
    folder = skating_competition(inbox, 1)
    rows = [row | {"video": row["video"].removesuffix(".npy")} for row in read_sheet(folder)]
    (write_sheet(folder, rows) / "07.npy").rename(tmp_path / "late.npy")
    swept(workspace)
    if change == "removed":
        workspace.remove("skating", folder.name)
    else:
        corrected = skating_competition(tmp_path, 1)
        workspace.add("skating", write_sheet(corrected, read_sheet(corrected)[:6]))
    for mischief in (
        lambda: np.save(folder / "00.audio.npy", np.load(folder / "00.npy")[:, :4]),
        lambda: write_sheet(folder, rows[::-1]),
        lambda: (tmp_path / "late.npy").rename(folder / "07.npy"),
        lambda: np.save(folder / "01.npy", np.load(folder / "01.npy")[1:]),
    ):
        mischief()
        assert swept(workspace) == IngestResult(data_version=2)
    write_sheet(folder, [rows[0] | {"tes": 33}, *rows[1:]])
    assert swept(workspace).changed


def test_a_note_undoes_no_correction_after_gc_has_freed_the_upload(workspace, inbox, tmp_path):
    folder = skating_competition(inbox, 1)
    rows = read_sheet(folder)
    write_sheet(folder, [row | {"tes": -1} for row in rows])
    (folder / "notes.txt").write_text("marks to follow")
    assert swept(workspace).held_back
    workspace.add("skating", skating_competition(tmp_path, 1))
    later = time.time() + 2 * DAY
    assert free(workspace.settings, find_garbage(workspace.settings, later), later)
    (folder / "notes.txt").write_text("done by hand")
    assert swept(workspace) == IngestResult(data_version=1)
    assert free(workspace.settings, find_garbage(workspace.settings, later), later)
    write_sheet(folder, rows[:7])
    assert swept(workspace).accepted == 7


def test_deleting_a_second_sheet_undoes_no_removal(workspace, inbox):
    workspace = change_settings(workspace.folder, schedule={"patience_seconds": 0})
    folder = skating_competition(inbox, 1)
    swept(workspace)
    (folder / "labels.xlsx").write_text("a second sheet")
    assert swept(workspace).held_back
    workspace.remove("skating", folder.name)
    (folder / "labels.xlsx").unlink()
    assert swept(workspace) == IngestResult(data_version=2)
    assert look(workspace.settings, "skating") == []


def test_an_inbox_folder_that_was_added_with_options_still_takes_a_late_video(workspace, inbox, tmp_path):
    folder = skating_competition(inbox, 1)
    (folder / "07.npy").rename(tmp_path / "late.npy")
    workspace.add("skating", folder, segment="short")
    (tmp_path / "late.npy").rename(folder / "07.npy")
    assert swept(workspace).accepted == 8


def test_a_backup_of_a_file_that_is_named_by_its_id_takes_nothing_out(workspace, inbox):
    folder = skating_competition(inbox, 1)
    write_sheet(folder, [row | {"video": row["video"].removesuffix(".npy")} for row in read_sheet(folder)])
    swept(workspace)
    (folder / "backup").mkdir()
    shutil.copy(folder / "00.npy", folder / "backup")
    assert (swept(workspace).quarantined, routines(workspace)) == ([], {"cup-01": 8})
