"""Each row of the table of what is redone, on raw video. The tests build on one another."""

import shutil

import pytest

from sidespin.approval.decisions import approve, reject
from sidespin.orchestration.runner import reproduce, run_steps
from sidespin.registry.tracking import Registry
from sidespin.runs import lineage
from sidespin.runs.context import RunContext
from sidespin.runs.records import Evaluation, TrainedModel
from sidespin.steps.ingest import add
from sidespin.steps.pin import pin
from sidespin.workspace import Workspace
from tests.competitions import read_sheet, write_sheet
from tests.shortcuts import quick_registration, workers_here
from tests.workspaces import change_settings, tiny_workspace

PICTURE_ONLY = {"skating": {"features": {"sound_encoder": None, "size": 32}}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, samples):
    folder = tiny_workspace(tmp_path_factory.mktemp("workspace"), **PICTURE_ONLY).folder
    competitions = [str(samples / "skating" / f"synthetic-{number}") for number in range(1, 7)]
    add(Workspace.open(folder).settings, "skating", competitions)
    with workers_here(), quick_registration():
        assert work_done(folder) == ("registered", 1, 48, 1, 1)
        yield folder


def work_done(folder, *overrides):
    """A run's outcome and version, and how many extractions, trainings and evaluations it took."""
    workspace = Workspace.open(folder)
    before = [len(kind.names(workspace.store)) for kind in (TrainedModel, Evaluation)]
    state = run_steps(workspace.settings, pin(workspace.settings, "skating", overrides))
    after = [len(kind.names(workspace.store)) for kind in (TrainedModel, Evaluation)]
    return state.outcome, state.version, state.extracted, after[0] - before[0], after[1] - before[1]


def test_nothing_changed(folder):
    assert work_done(folder) == ("up_to_date", 1, 0, 0, 0)


def test_only_the_other_sports_data(folder, samples):
    add(Workspace.open(folder).settings, "strokes", [str(samples / "strokes" / "synthetic-1")])
    assert work_done(folder) == ("up_to_date", 1, 0, 0, 0)


def test_only_how_it_is_computed(folder):
    assert work_done(folder, "compute.lanes=1", "compute.device=cpu") == ("up_to_date", 1, 0, 0, 0)


def test_the_gate_policy(folder):
    change_settings(folder, skating={"gate": {"margin": 0.2}})
    assert work_done(folder) == ("registered", 1, 0, 0, 0)


def test_the_model_is_already_champion(folder):
    approve(Workspace.open(folder).settings, "skating", 1, by="ana", reason="a test", override=True)
    assert work_done(folder) == ("up_to_date", 1, 0, 0, 0)


def test_the_preprocessing(folder):
    assert work_done(folder, "features.size=48") == ("registered", 2, 48, 1, 1)


def test_one_new_competition(folder, samples):
    add(Workspace.open(folder).settings, "skating", [str(samples / "skating" / "synthetic-7")])
    assert work_done(folder) == ("registered", 3, 8, 1, 1)


def test_another_champion_sees_the_new_test_set_through_its_own_preprocessing(folder):
    approve(Workspace.open(folder).settings, "skating", 2, by="ana", reason="a test", override=True)
    assert work_done(folder) == ("registered", 3, 8, 0, 1)


def test_a_cleared_task(folder):
    settings = Workspace.open(folder).settings
    state = run_steps(settings, pin(settings, "skating"), ["validate"]).updated(outcome=None)
    before = {entry.key: entry.stamp for entry in Workspace.open(folder).store.entries("")}
    assert run_steps(settings, state, ["extract", "train", "evaluate", "gate", "register"]).version == 3
    assert {entry.key: entry.stamp for entry in Workspace.open(folder).store.entries("")} == before
    assert Registry(settings, "skating").versions_of(RunContext(settings, state).training_key) == [3]


def test_the_model_was_rejected(folder):
    reject(Workspace.open(folder).settings, "skating", 3, by="ana")
    assert work_done(folder) == ("up_to_date", 3, 0, 0, 0)


def test_a_sheet_saved_again_in_another_order(folder, samples, tmp_path):
    copy = shutil.copytree(
        samples / "skating" / "synthetic-2", tmp_path / "synthetic-2", copy_function=shutil.copyfile
    )
    assert add(
        Workspace.open(folder).settings, "skating", [str(write_sheet(copy, read_sheet(copy)[::-1]))]
    ).changed
    assert work_done(folder) == ("up_to_date", 3, 0, 0, 0)


def test_a_corrected_label(folder, samples, tmp_path):
    copy = shutil.copytree(
        samples / "skating" / "synthetic-2", tmp_path / "synthetic-2", copy_function=shutil.copyfile
    )
    first, *rest = read_sheet(copy)
    add(
        Workspace.open(folder).settings,
        "skating",
        [str(write_sheet(copy, [first | {"tes": 33, "total": ""}, *rest]))],
    )
    assert work_done(folder) == ("registered", 4, 0, 1, 1)


def test_an_old_version_is_reproduced_from_its_own_data_and_settings(folder):
    settings = change_settings(folder, skating={"seed": 9}).settings
    again = reproduce(settings, "skating", 1)
    assert again.identical and not again.changed


def test_a_reproduction_names_the_software_that_has_changed(folder, monkeypatch):
    was = lineage.code_version()
    monkeypatch.setattr(lineage, "code_version", lambda: "9.0")
    assert reproduce(Workspace.open(folder).settings, "skating", 1).changed == {"sidespin": was}
