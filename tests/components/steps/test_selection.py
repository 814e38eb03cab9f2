"""What a run trains on, and what it is judged on."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

from sidespin.approval.decisions import approve
from sidespin.evaluation.gate import served_fit
from sidespin.orchestration.runner import run_steps
from sidespin.runs.context import RunContext
from sidespin.runs.lineage import with_revisions
from sidespin.runs.records import Evaluation
from sidespin.sports.skating import SKATING
from sidespin.steps.ingest import add, remove
from sidespin.steps.pin import pin
from sidespin.storage.keys import feature_keys
from sidespin.training import assembly
from sidespin.training.members import fits_of, samples_of
from sidespin_models.recipe import Pretrained
from tests.competitions import read_sheet, skating_competition, write_sheet
from tests.shortcuts import extracted_here, registered_here, trained_here
from tests.workspaces import change_settings


def added(workspace, *folders):
    return add(workspace.settings, "skating", [str(folder) for folder in folders])


def results_of(workspace, state):
    return Evaluation.load(workspace.store, RunContext(workspace.settings, state).evaluation_key).results


def test_too_little_data_says_what_to_do(workspace, tmp_path):
    added(workspace, skating_competition(tmp_path, 1, routines=3))
    state = run_steps(workspace.settings, pin(workspace.settings, "skating"))
    assert (state.outcome, state.version) == ("not_enough_data", None)
    assert "sidespin add skating" in state.message


def test_one_small_competition_gives_an_inconclusive_model(workspace, tmp_path):
    added(workspace, skating_competition(tmp_path, 1, routines=4))
    state = registered_here(workspace)
    assert (state.version, state.verdict) == (1, "inconclusive")


def test_four_strokes_give_an_inconclusive_model(workspace, samples, tmp_path):
    folder = shutil.copytree(
        samples / "strokes" / "synthetic-1", tmp_path / "match", copy_function=shutil.copyfile
    )
    add(workspace.settings, "strokes", [str(write_sheet(folder, read_sheet(folder)[::3]))])
    assert registered_here(workspace, "strokes").verdict == "inconclusive"


def test_the_refit_has_seen_everything_and_is_served(candidate):
    run = extracted_here(candidate)
    assert run.training.served == "refit"
    assert any(name.startswith("refit/") for name in run.training.bundle)
    assert run.training.metrics == pytest.approx(run.state.metrics)


def test_a_refit_that_does_worse_is_dropped(candidate, monkeypatch):
    def with_a_bad_refit(measured, refit, blind):
        return served_fit(measured, blind, blind)

    monkeypatch.setattr(assembly, "served_fit", with_a_bad_refit)
    training = trained_here(candidate, overrides=["seed=1"]).training
    assert (training.served, "was dropped" in training.served_because) == ("measured", True)
    assert not any(name.startswith("refit/") for name in training.bundle)


def test_a_split_column_means_no_refit(workspace, tmp_path):
    folder = skating_competition(tmp_path, 1, routines=12)
    rows = [row | {"split": "test" if index < 4 else "train"} for index, row in enumerate(read_sheet(folder))]
    added(workspace, write_sheet(folder, rows))
    run = trained_here(workspace)
    assert (run.training.served, len(run.split_record.split.test)) == ("measured", 4)
    assert not any(name.startswith("refit/") for name in run.training.bundle)


def test_a_split_column_in_one_sheet_keeps_its_test_rows_out_of_the_refit(candidate, tmp_path):
    folder = skating_competition(tmp_path, 0)
    rows = [row | {"split": "test" if index < 3 else "train"} for index, row in enumerate(read_sheet(folder))]
    added(candidate, write_sheet(folder, rows))
    run = extracted_here(candidate)
    assert {one.competition for one in run.split_record.split.test} == {
        "cup-00",
        "cup-04",
        "cup-05",
        "cup-06",
    }
    assert (fits_of(run), len(samples_of(run, "refit")[0])) == (("measured", "refit"), 53)


def test_what_the_champion_has_seen_is_left_out_of_the_comparison(candidate, tmp_path):
    approve(candidate.settings, "skating", 1, by="ana")
    older = [skating_competition(tmp_path, number, routines=14) for number in (90, 91)]
    added(
        candidate, *(write_sheet(f, [row | {"date": "2010-01-01"} for row in read_sheet(f)]) for f in older)
    )
    remove(candidate.settings, "skating", "cup-06")
    state = registered_here(candidate)
    results = results_of(candidate, state)
    assert {one.competition for one in results.samples} == {"cup-03", "cup-04", "cup-05"}
    assert {one.competition for one in results.of(results.champion, SKATING)} == {"cup-04", "cup-05"}
    assert state.verdict != "pass"


def test_a_champion_of_other_features_is_no_dead_end(candidate, tmp_path):
    approve(candidate.settings, "skating", 1, by="ana")
    added(candidate, *(skating_competition(tmp_path, number, width=20) for number in range(11, 17)))
    state = registered_here(candidate)
    assert state.verdict == "inconclusive"
    assert "it takes features[12], and the test set is features[20]" in state.message
    assert len(RunContext(candidate.settings, state).selection.other_kinds) == 48
    assert approve(candidate.settings, "skating", 2, by="ana", reason="new encoder", override=True)


def test_a_performance_uploaded_again_with_another_cut_is_not_tested_on(workspace, tmp_path):
    folders = [skating_competition(tmp_path, number) for number in range(1, 7)]
    original = np.load(folders[0] / "02.npy")[3:]
    np.save(folders[5] / "04.npy", original + np.random.default_rng(0).normal(0, 0.05, original.shape))
    added(workspace, *folders)
    partition = extracted_here(workspace).split_record
    [copy] = partition.left_out
    assert (copy.competition, copy.video, len(partition.split.test)) == ("cup-06", "04.npy", 23)
    assert "same performance as cup-01/02.npy" in copy.reason


def test_fis_v_417_is_not_tested_on_while_its_twin_124_trains(workspace, realdata, tmp_path):
    subprocess.run([sys.executable, realdata / "fisv" / "unpack.py", tmp_path / "fisv"], check=True)
    folders = sorted((tmp_path / "fisv").iterdir())
    home, newest = next(f for f in folders if (f / "417.npy").exists()), tmp_path / "fisv" / "2017-GPF"
    [row] = (row for row in read_sheet(home) if row["video"] == "417.npy")
    write_sheet(home, [other for other in read_sheet(home) if other != row])
    write_sheet(newest, [*read_sheet(newest), row])
    shutil.move(home / "417.npy", newest)

    ingested = added(workspace, *folders)
    inconsistent = [19, 69, 90, 254, 257, 258, 300, 320, 423, 445, 452, 458, 472, 498]
    assert sorted(int(row.video.removesuffix(".npy")) for row in ingested.quarantined) == inconsistent
    partition = extracted_here(workspace).split_record
    assert [row.video for row in partition.left_out] == ["417.npy"]
    assert "124.npy" in {one.video for one in partition.split.train}


def test_changed_weights_in_a_folder_mean_other_features(workspace, cups, tmp_path):
    added(workspace, cups[0])
    samples = RunContext(
        workspace.settings, run_steps(workspace.settings, pin(workspace.settings, "skating"), ["validate"])
    ).selection.samples
    (tmp_path / "encoder").mkdir()
    settings = change_settings(
        workspace.folder, skating={"features": {"video_encoder": str(tmp_path / "encoder")}}
    ).settings
    names = []
    for content in ("first", "first", "second"):
        (tmp_path / "encoder" / "config.json").write_text(content)
        names.append(feature_keys(with_revisions(workspace.store, settings.skating), samples))
    assert names[0] == names[1]
    assert set(names[0]).isdisjoint(names[2])


def test_a_hub_revision_is_pinned_to_a_commit(workspace):
    pinned = with_revisions(workspace.store, Pretrained(name="timm/resnet18.a1_in1k"))
    assert len(pinned.revision) == 40
    assert with_revisions(workspace.store, pinned) == pinned
