"""Whole folders, as `add` and `predict` take them."""

import datetime
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from sidespin.data.dataset import load_dataset
from sidespin.data.versions import newest_version
from sidespin.inference.requests import file_request, folder_requests
from sidespin.sports import SPORTS
from sidespin.steps.ingest import ingest
from sidespin.storage.keys import feature_keys, samples_key
from sidespin_models.errors import InputError
from sidespin_models.interface import Recording
from sidespin_models.skating.features.extraction import SkatingExtractor
from tests.competitions import skating_competition, skating_rows, write_sheet
from tests.models.media.footage import film, standing


def samples_of(workspace, sport):
    competitions = newest_version(workspace.store).of(sport).competitions
    return load_dataset(
        workspace.store, SPORTS[sport], workspace.settings.of(sport).labels, competitions
    ).samples


def reasons(ingested):
    return {row.video: row.reason for row in ingested.quarantined}


def test_times_give_the_same_frames_to_add_and_predict_at_a_variable_rate(workspace, tmp_path):
    (folder := tmp_path / "match").mkdir()
    video = film(folder / "a.mkv", 100, pts=[*range(50), *range(50, 150, 2)])
    (folder / "labels.csv").write_text(
        "File;start;stop;stroke;side\na.eaf;0,4;1,2;Forehand;Near\na;0:02;0:04;Backhand;"
    )
    cuts = [{"begin": 10, "end": 30, "side": "near"}, {"begin": 50, "end": 75}]
    assert workspace.add("strokes", folder).accepted == 2
    assert (
        sorted((sample.cut for sample in samples_of(workspace, "strokes")), key=lambda cut: cut["end"])
        == cuts
    )
    assert [request.cut.model_dump() for request in folder_requests(SPORTS["strokes"], folder, {})] == cuts
    assert (
        file_request(SPORTS["strokes"], {"video": video, "start": 2, "end": "0:04"}).cut.model_dump()
        == cuts[1]
    )


def test_pose_files_are_checked_and_one_that_was_misread_has_a_new_key(workspace, tmp_path):
    (folder := tmp_path / "clips").mkdir()
    zeroed, gappy = standing(14), standing(15)
    zeroed[0, 9, :2], gappy[3] = 0, np.nan
    for name, pose in {"a": standing(12), "b": standing(13)[..., [1, 0, 2]], "c": zeroed, "d": gappy}.items():
        np.save(film(folder / f"{name}.mp4", len(pose)).with_suffix(".pose.npy"), pose)
    ingested = workspace.add(
        "strokes", write_sheet(folder, [{"video": v, "label": "Forehand"} for v in "abcd"])
    )
    assert list(reasons(ingested)) == ["b.mp4"]
    assert reasons(ingested)["b.mp4"].startswith("b.pose.npy: The player lies on one side")

    samples, recipe = samples_of(workspace, "strokes"), SPORTS["strokes"].recipe()
    before = [sample.model_copy(update={"reading": 1}) for sample in samples]
    keys = zip(feature_keys(recipe, samples), feature_keys(recipe, before), strict=True)
    assert [now == then for now, then in keys] == [True, False, True]
    assert samples_key(samples) != samples_key(before)


def test_rows_that_share_a_video_without_times_are_not_called_duplicates(workspace, tmp_path):
    (folder := tmp_path / "match").mkdir()
    film(folder / "a.mp4")
    rows = [{"video": "a.mp4", "label": label, "when": "early"} for label in ("Forehand", "Backhand")]
    ingested = workspace.add("strokes", write_sheet(folder, rows))
    assert len(ingested.quarantined) == 2
    assert (
        "none says where" in ingested.held_back["match"] and "not read: when" in ingested.held_back["match"]
    )


def test_absurd_features_and_dates_are_quarantined_by_name(workspace, tmp_path):
    rows = skating_rows(folder := tmp_path / "cup", 1, routines=16)
    arrays = [np.load(folder / row["video"]) for row in rows]
    for index, array in enumerate(arrays):
        np.save(
            folder / f"{index:02}.audio.npy", np.ones((len(array) + index % 4 - 1, 6 if index == 0 else 4))
        )
    arrays[1][3, 3] = 1e6
    for index, array in {1: arrays[1], 2: arrays[2] * 1000, 3: arrays[3] * 0}.items():
        np.save(folder / rows[index]["video"], array)
    np.savez(folder / "04.npz", arrays[4])
    rows[4]["video"] = "04.npz"
    rows[5]["date"] = datetime.date.today() + datetime.timedelta(days=30)
    rows[6]["date"], rows[7]["date"] = "2204-01-01", "1900-01-01"
    found = reasons(workspace.add("skating", write_sheet(folder, rows)))
    causes = [
        "width 6",
        "1e+06",
        "other routines'",
        "all zero",
        "one array in a .npy",
        "future",
        "future",
        "empty",
    ]
    assert len(found) == len(causes)
    assert [cause for cause, row in zip(causes, rows, strict=False) if cause not in found[row["video"]]] == []


@pytest.mark.parametrize("sound_rows", [18, 23])
def test_sound_features_a_few_rows_off_are_trimmed(tmp_path, sound_rows):
    np.save(video := tmp_path / "a.npy", np.ones((20, 8)))
    np.save(audio := tmp_path / "a.audio.npy", np.ones((sound_rows, 4)))
    recording = Recording(video, "a.npy", {"audio": audio}, {"a": SPORTS["skating"].cut()})
    [result] = SkatingExtractor(None, torch.device("cpu")).extract([recording])
    assert [len(rows) for rows in result.features.values()] == [min(20, sound_rows)] * 2


def test_features_with_time_last_are_warned_of(workspace, tmp_path):
    folder = skating_competition(tmp_path, 1)
    for file in folder.glob("*.npy"):
        np.save(file, np.load(file).T)
    [warning] = workspace.add("skating", folder).warnings
    assert warning.startswith("cup-01: ") and "axes seem to be in the wrong order" in warning


def test_options_fill_in_what_a_sheet_lacks_and_outlast_its_correction(workspace, tmp_path):
    folder = tmp_path / "cup"
    rows = [row | {"date": "", "segment": ""} for row in skating_rows(folder, 1)]
    rows[0]["segment"] = "free"
    options = {"date": "21 March 2019", "discipline": "Ladies", "segment": "SP"}
    assert workspace.add("skating", write_sheet(folder, rows), **options).warnings == []
    rows[1]["tes"] = 139.5
    assert "women short" in reasons(workspace.add("skating", write_sheet(folder, rows)))["01.npy"]
    samples = samples_of(workspace, "skating")
    assert {(sample.date, sample.details["discipline"]) for sample in samples} == {
        (datetime.date(2019, 3, 21), "women")
    }
    assert [sample.details["segment"] for sample in samples[:2]] == ["free", "short"]

    rows[1]["tes"] = 31.5
    write_sheet(shutil.copytree(folder, Path(workspace.settings.inbox, "skating", "cup")), rows)
    assert ingest(workspace.settings, "skating", ["cup"]).accepted == 8
    assert samples_of(workspace, "skating")[1].date == datetime.date(2019, 3, 21)


@pytest.mark.parametrize(
    ("sport", "options", "message"),
    [
        ("skating", {"date": "2999-01-01"}, "future"),
        ("skating", {"segment": "gala"}, "not one of short, free"),
        ("strokes", {"discipline": "men"}, "has no discipline"),
    ],
)
def test_a_wrong_option_is_refused(workspace, tmp_path, sport, options, message):
    with pytest.raises(InputError, match=message):
        workspace.add(sport, tmp_path, **options)
