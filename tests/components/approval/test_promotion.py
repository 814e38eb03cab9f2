"""What may go live, and what may change a verdict."""

from pathlib import Path

import pytest

from sidespin.approval.decisions import check_live
from sidespin.data.dvc import object_key
from sidespin.inference.smoke_test import BrokenModel
from sidespin.registry.ledger import read_ledger
from sidespin.runs.records import SplitRecord, TrainedModel
from sidespin_models.errors import InputError
from tests.workspaces import change_settings


@pytest.fixture
def as_first_released(released, monkeypatch):
    """With 0.1.0's revision numbers and defaults, a run arrives at the keys of its stored trainings."""
    monkeypatch.setattr("sidespin.storage.keys.SPLIT_REVISION", 1)
    monkeypatch.setattr("sidespin_models.skating.settings.SkatingRecipe.TRAINING_REVISION", 1)
    model = {
        "seasons": False,
        "ridge": {"share": 0.85},
        "mixer": {"movement": False},
        "training": {"batch": 16, "dropout": 0.1, "crop": 1, "distillation": 0},
    }
    return change_settings(released.folder, skating={"model": model})


def training(workspace, version, sport="skating"):
    return TrainedModel.load(workspace.store, read_ledger(workspace.store, sport).candidate(version).training)


@pytest.mark.usefixtures("unverified")
def test_a_rejected_model_is_not_rolled_back_to_even_once_evaluated_again(released):
    released.approve("skating", 2, "a test", override=True)
    released.reject("skating", 1)
    for _ in range(2):
        with pytest.raises(InputError, match="was rejected"):
            released.rollback("skating", to=1)
        released.evaluate("skating", 1)
    assert released.approve("skating", 1, "after all", override=True).champion == 1


@pytest.mark.usefixtures("unverified")
def test_an_experiment_leaves_the_verdict_of_a_former_champion(released, as_first_released):
    released.approve("skating", 2, "a test", override=True)
    before = read_ledger(released.store, "skating").entries
    result = as_first_released.run("skating", data_version=1)
    assert (result.outcome, result.version, result.standing) == ("up_to_date", 1, "former")
    assert read_ledger(released.store, "skating").entries == before


def test_a_damaged_split_is_made_again(released):
    key = training(released, 2).split_key
    intact = SplitRecord.load(released.store, key)
    released.store.write(SplitRecord.key(key), b"damaged")
    assert released.evaluate("skating", 2).verdict
    assert SplitRecord.load(released.store, key) == intact


def test_a_lost_report_fails_no_run(released, as_first_released, caplog):
    released.store.delete(read_ledger(released.store, "skating").candidate(1).report)
    assert as_first_released.run("skating").outcome == "up_to_date"
    assert "artifacts of version 1 in MLflow" in caplog.text


def test_a_model_with_another_loader_is_not_promoted(released):
    for file in Path(released.settings.registry).rglob("MLmodel"):
        file.write_text(file.read_text().replace("sidespin.registry.pyfunc", "elsewhere"))
    with pytest.raises(InputError, match="another loader"):
        released.approve("skating", 2, "a test", override=True)


@pytest.mark.fresh_smoke_test
def test_a_model_whose_encoders_are_gone_is_broken(released, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "empty"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(BrokenModel, match="Could not download"):
        check_live(released.settings, "strokes")


def test_the_answer_to_a_real_input_must_be_the_recorded_one(released):
    test = SplitRecord.load(released.store, training(released, 2).split_key).split.test
    unlike = max(test, key=lambda sample: abs(sample.targets["tes"] - test[0].targets["tes"]))
    released.store.write(
        object_key(test[0].files["video"]), released.store.read(object_key(unlike.files["video"]))
    )
    with pytest.raises(BrokenModel, match="through MLflow, its answer differs"):
        released.approve("skating", 2, "a test", override=True)
