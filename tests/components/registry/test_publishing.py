"""The registry can be lost, replaced or meddled with, and the store still holds every version."""

import shutil
from pathlib import Path

import pytest
from mlflow import MlflowClient

from sidespin.approval.decisions import approve, check_live, promote
from sidespin.orchestration.runner import run_steps
from sidespin.registry.alias import reconcile
from sidespin.registry.connection import tracking_uri
from sidespin.registry.ledger import read_ledger
from sidespin.registry.publishing import republish
from sidespin.registry.tracking import Registry
from sidespin.steps.ingest import add
from sidespin.steps.pin import pin_evaluation
from sidespin_models.errors import InputError
from tests.shortcuts import registered_here
from tests.workspaces import change_settings, tiny_workspace


def test_a_new_registry_is_filled_from_the_store(candidate):
    approve(candidate.settings, "skating", 1, by="ana")
    moved = change_settings(candidate.folder, registry="another")
    with pytest.raises(InputError, match="sidespin republish skating"):
        reconcile(moved.settings, "skating")
    assert republish(moved.settings, "skating") == [1]
    assert republish(moved.settings, "skating") == []
    assert check_live(moved.settings, "skating") == Registry(moved.settings, "skating").champion() == 1
    assert registered_here(moved, overrides=["seed=1"]).version == 2


def test_another_store_cannot_use_the_same_registered_model(candidate, cups, tmp_path):
    other = tiny_workspace(tmp_path / "other", registry=candidate.settings.registry, skating={"seed": 5})
    add(other.settings, "skating", cups[:1])
    with pytest.raises(InputError, match="belongs to another store"):
        registered_here(other)
    assert read_ledger(other.store, "skating").entries == []


def test_a_champion_deleted_in_mlflow_can_be_replaced(candidates, caplog):
    settings, uri = candidates.settings, tracking_uri(candidates.settings)
    approve(settings, "skating", 1, by="ana")
    MlflowClient(uri, uri).delete_model_version("sidespin-skating", "1")
    assert reconcile(settings, "skating").entries[-1].action == "approved"
    assert "has been deleted from MLflow" in caplog.text
    run_steps(settings, pin_evaluation(settings, "skating", 2))
    approve(settings, "skating", 2, by="ana", reason="a test", override=True)
    assert Registry(settings, "skating").champion() == 2


def test_a_tag_on_a_version_whose_files_are_gone_blocks_no_other(candidates):
    registry, ledger = Registry(candidates.settings, "skating"), read_ledger(candidates.store, "skating")
    shutil.rmtree(Path(candidates.settings.registry, "artifacts", ledger.candidate(2).mlflow_run))
    for version in (1, 2):
        registry.tag_approval(version, "ana")
    assert (promote(candidates.settings, "skating").champion, registry.approvals()) == (1, {})
