import filecmp
import shutil

import pytest

from sidespin.data.dvc import object_key
from sidespin.data.versions import Snapshot, newest_version
from sidespin.maintenance.gc import find_garbage
from sidespin.maintenance.status import sport_status
from sidespin.steps.ingest import add, remove
from sidespin_models.errors import InfrastructureError, InputError
from tests.competitions import read_sheet, skating_competition, skating_rows, write_sheet
from tests.workspaces import dvc_pull, started


def added(workspace, *folders):
    return add(workspace.settings, "skating", [str(folder) for folder in folders])


def reasons(ingested):
    return {row.video: row.reason for row in ingested.quarantined}


def names(workspace):
    return sorted(newest_version(workspace.store).of("skating").competitions)


def test_plain_dvc_pull_gives_the_files_of_the_newest_version(workspace, tmp_path):
    dvc_pull(workspace.folder)
    first, second, third = (skating_competition(tmp_path, number) for number in (1, 2, 3))
    added(workspace, first, third)
    moved = shutil.move(first, tmp_path / "elsewhere")  # Adding never needs the older ones.
    added(workspace, second)
    remove(workspace.settings, "skating", third.name)
    workspace.follow_data()
    dvc_pull(workspace.folder)
    pulled = workspace.folder / "data" / "skating"
    assert sorted(path.name for path in pulled.iterdir()) == [first.name, second.name]
    files = sorted(path.name for path in second.iterdir())
    for source, name in ((moved, first.name), (second, second.name)):
        assert filecmp.cmpfiles(source, pulled / name, files, shallow=False)[0] == files


def test_bad_rows_are_quarantined_with_their_reasons_and_a_corrected_sheet_releases_them(workspace, tmp_path):
    folder = tmp_path / "cup"
    good = skating_rows(folder, 1, routines=16)
    rows = [dict(row) for row in good]
    for row, deductions in zip(rows[:3], (1, -1, 1), strict=True):
        row |= {"deductions": deductions, "total": round(row["tes"] + row["pcs"] - 1, 2)}
    rows[2]["total"] += 5
    rows[3]["tes"] = 3100
    rows[4]["pcs"] = ""
    rows[5]["video"] = "gone.npy"
    rows[6]["video"] = "../outside.npy"
    rows[7]["video"] = "copy.npy"
    shutil.copy(folder / "00.npy", folder / "copy.npy")
    rows[8]["video"] = "cut.npy"
    (folder / "cut.npy").write_bytes((folder / "08.npy").read_bytes()[:300])

    ingested = added(workspace, write_sheet(folder, rows))
    found = reasons(ingested)
    assert (ingested.accepted, len(found)) == (9, 7)
    assert "tes + pcs - deductions" in found["02.npy"]
    assert "3100" in found["03.npy"]
    assert "pcs" in found["04.npy"]
    assert "no such file" in found["gone.npy"]
    assert "outside" in found["../outside.npy"]
    assert "same content as cup/00.npy" in found["copy.npy"]
    assert found["cut.npy"].startswith("cut.npy: ")

    ingested = added(workspace, write_sheet(folder, good))
    assert (ingested.accepted, ingested.quarantined, ingested.data_version) == (16, [], 2)
    assert added(workspace, folder).data_version == 2


def test_undecodable_and_truncated_videos_are_quarantined(workspace, samples, tmp_path):
    folder = shutil.copytree(
        samples / "skating" / "synthetic-1", tmp_path / "cup", copy_function=shutil.copyfile
    )
    first, second = (folder / row["video"] for row in read_sheet(folder)[:2])
    first.write_text("not a video")
    second.write_bytes(second.read_bytes()[: second.stat().st_size // 2])
    ingested = added(workspace, folder)
    assert (ingested.accepted, set(reasons(ingested))) == (6, {first.name, second.name})


def test_more_than_half_bad_holds_back_that_competition_alone(workspace, tmp_path, webhook):
    half, most = tmp_path / "half", tmp_path / "most <!channel>"
    for number, (folder, bad) in enumerate({half: 4, most: 5}.items()):
        rows = skating_rows(folder, number)
        write_sheet(folder, [row | {"tes": -1} for row in rows[:bad]] + rows[bad:])
    ingested = added(workspace, half, most)
    assert (ingested.accepted, list(ingested.held_back), names(workspace)) == (4, [most.name], ["half"])
    assert list(sport_status(workspace.settings, "skating").held_back) == [most.name]
    assert ingested.held_back[most.name].startswith(f"5 of the 8 routines of {most.name} are bad. Correct")
    [notice] = webhook
    assert "most &lt;!channel&gt; is held back" in notice

    added(workspace, write_sheet(most, rows))
    assert sport_status(workspace.settings, "skating").held_back == {}


def test_a_broken_upload_leaves_the_accepted_one_in_use(workspace, tmp_path):
    folder = skating_competition(tmp_path, 1)
    added(workspace, folder)
    ingested = added(workspace, write_sheet(folder, [row | {"tes": -1} for row in read_sheet(folder)]))
    assert (list(ingested.held_back), ingested.data_version) == ([folder.name], 1)
    assert sport_status(workspace.settings, "skating").competitions[0].samples == 8


def test_another_competition_of_the_same_name_replaces_nothing(workspace, tmp_path):
    old, new = (tmp_path / year / "worlds" for year in ("2020", "2021"))
    added(workspace, write_sheet(old, skating_rows(old, 1)))
    ingested = added(workspace, write_sheet(new, skating_rows(new, 2)))
    assert "Rename the folder" in ingested.held_back["worlds"]
    assert ingested.data_version == 1


def test_footage_that_another_competition_has_is_a_duplicate(workspace, tmp_path):
    first, second = skating_competition(tmp_path, 2), skating_competition(tmp_path, 1)
    shutil.copy(first / "03.npy", second / "05.npy")
    added(workspace, first)
    assert "same content as cup-02/03.npy" in reasons(added(workspace, second))["05.npy"]


def test_an_unreadable_sheet_is_refused_and_the_other_folders_land(workspace, tmp_path):
    good, bad = skating_competition(tmp_path, 1), skating_competition(tmp_path, 2)
    (bad / "labels.csv").write_text("video,tes\n00.npy,30\n")
    with pytest.raises(InputError, match=r"(?s)cup-02: labels\.csv.*pcs.*data version 1"):
        added(workspace, good, bad)
    assert names(workspace) == [good.name]


def test_a_folder_as_computers_leave_it_gives_the_clean_result(workspace, tmp_path):
    folder = tmp_path / "Cup of Žilina"
    rows = skating_rows(folder, 1)
    (folder / "day one").mkdir()
    (folder / "00.npy").rename(folder / "day one" / "First Skater.NPY")
    rows[0]["video"] = "day one\\First Skater.NPY"
    for clutter in (".DS_Store", "._01.npy", "Thumbs.db", "~$labels.xlsx"):
        (folder / clutter).write_bytes(b"\0")
    ingested = added(workspace, write_sheet(folder, rows))
    assert (ingested.accepted, ingested.quarantined) == (8, [])
    [snapshot] = Snapshot.load_all(workspace.store, Snapshot.names(workspace.store))
    assert len(snapshot.files) == 9


def test_a_link_out_of_the_competition_is_not_followed(workspace, tmp_path):
    folder = skating_competition(tmp_path, 1)
    (folder / "00.npy").rename(tmp_path / "private.npy")
    (folder / "00.npy").symlink_to(tmp_path / "private.npy")
    assert list(reasons(added(workspace, folder))) == ["00.npy"]


def test_a_sheet_without_dates_is_dated_when_added_with_a_warning(workspace, tmp_path):
    folder = tmp_path / "cup"
    write_sheet(folder, [row | {"date": ""} for row in skating_rows(folder, 1)])
    [warning] = added(workspace, folder).warnings
    assert str(sport_status(workspace.settings, "skating").competitions[0].date) in warning


def test_adding_reads_no_older_video(workspace, tmp_path):
    added(workspace, skating_competition(tmp_path, 1))
    [snapshot] = Snapshot.load_all(workspace.store, Snapshot.names(workspace.store))
    for file in snapshot.files.values():
        workspace.store.delete(object_key(file.md5))
    assert added(workspace, skating_competition(tmp_path, 2)).accepted == 8


def test_removing_an_unknown_competition_names_the_nearest(workspace, tmp_path):
    added(workspace, skating_competition(tmp_path, 1))
    with pytest.raises(InputError, match=r"Did you mean cup-01\?"):
        remove(workspace.settings, "skating", "cup01")


def test_two_adds_at_once_both_land(workspace, tmp_path):
    folders = [skating_competition(tmp_path, number) for number in (1, 2)]
    adds = [started(workspace, "add", "skating", folder) for folder in folders]
    assert [process.wait() for process in adds] == [0, 0]
    assert names(workspace) == ["cup-01", "cup-02"]
    assert newest_version(workspace.store).pointer.md5 in (workspace.folder / "data.dvc").read_text()


def test_an_arrival_that_would_displace_competitions_in_use_is_held_back(workspace, samples, tmp_path):
    hands = shutil.copytree(
        samples / "strokes" / "synthetic-1", tmp_path / "hands", copy_function=shutil.copyfile
    )
    write_sheet(hands, [row | {"label": row["label"].split()[1]} for row in read_sheet(hands)])
    assert add(workspace.settings, "strokes", [str(hands)]).accepted == 12
    ingested = add(
        workspace.settings, "strokes", [str(samples / "strokes" / f"synthetic-{n}") for n in (2, 3)]
    )
    assert (ingested.changed, list(ingested.held_back)) == (False, ["synthetic-2", "synthetic-3"])
    assert "most rows of hands would be refused" in ingested.held_back["synthetic-2"]
    assert "two label vocabularies" in ingested.held_back["synthetic-2"]


def options(workspace, name):
    entry = newest_version(workspace.store).of("skating").competitions[name]
    return Snapshot.load(workspace.store, entry.snapshot).defaults


def test_the_options_of_an_add_that_was_held_back_are_remembered(workspace, tmp_path):
    folder, given = skating_competition(tmp_path, 1), {"date": "2015-03-01", "segment": "short"}
    rows = read_sheet(folder)
    write_sheet(folder, [row | {"tes": -1} for row in rows])
    assert workspace.add("skating", folder, **given).held_back
    assert added(workspace, write_sheet(folder, rows)).accepted == 8
    assert options(workspace, folder.name) == given


def test_two_competitions_of_one_name_do_not_take_each_others_options(workspace, tmp_path):
    old, new = tmp_path / "2020" / "worlds", tmp_path / "2021" / "worlds"
    for number, folder in enumerate((old, new)):
        write_sheet(folder, skating_rows(folder, number))
    workspace.add("skating", old, date="2020-03-01")
    assert workspace.add("skating", new, segment="short").held_back
    added(workspace, old)
    assert options(workspace, "worlds") == {"date": "2020-03-01"}
    assert workspace.add("skating", new, segment="short").held_back
    workspace.remove("skating", "worlds")
    added(workspace, new)
    assert options(workspace, "worlds") == {"segment": "short"}


@pytest.mark.parametrize("first_without_options", [False, True])
def test_the_same_add_mends_a_damaged_snapshot(workspace, tmp_path, first_without_options):
    folder, other = skating_competition(tmp_path, 1), skating_competition(tmp_path, 2)
    workspace.add("skating", folder, date="2015-03-01")
    entry = newest_version(workspace.store).of("skating").competitions[folder.name]
    workspace.store.write(Snapshot.key(entry.snapshot), b'{"for')
    if first_without_options:
        added(workspace, folder)
    with pytest.raises(InfrastructureError, match=r"is damaged.*same folder again, with the --date"):
        find_garbage(workspace.settings)
    workspace.add("skating", folder, date="2015-03-01")
    assert (added(workspace, other).accepted, find_garbage(workspace.settings)) == (8, [])
    assert options(workspace, folder.name) == {"date": "2015-03-01"}
