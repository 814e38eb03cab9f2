"""Copies and backups of a store or a registry."""

import shutil

import pytest

from sidespin.registry.ledger import read_ledger
from sidespin.registry.tracking import Registry
from sidespin.steps.pin import pin
from sidespin.workspace import Workspace
from sidespin_models.errors import InputError
from tests.conftest import ROOT
from tests.workspaces import change_settings, copied

pytestmark = pytest.mark.usefixtures("unverified")


def approve_second(workspace):
    workspace.approve("skating", 2, "a test", override=True)


def live(workspace):
    return Registry(workspace.settings, "skating").champion()


def blamed(workspace):
    return "alias_restored" in [entry.action for entry in read_ledger(workspace.store, "skating").entries]


@pytest.fixture
def original(released, tmp_path):
    """Its registry lies outside it."""
    (released.folder / "registry").rename(tmp_path / "mlflow")
    workspace = change_settings(released.folder, registry=str(tmp_path / "mlflow"))
    workspace.promote("skating")
    return workspace


def test_a_copy_stops_until_it_takes_over_and_then_the_original_stops(original, tmp_path):
    approve_second(original)
    copy = copied(original, tmp_path / "copy")
    for command in (copy.rollback, copy.status, copy.history, copy.run, copy.promote, copy.republish):
        with pytest.raises(InputError, match=r"is a copy of .*rink/store.*--take-over"):
            command("skating")
    assert (live(original), blamed(original), blamed(copy)) == (2, False, False)

    copy.republish("skating", take_over=True)
    assert copy.rollback("skating").champion == live(copy) == 1
    with pytest.raises(InputError, match="is a copy of"):
        original.promote("skating")


def test_a_workspace_that_has_moved_keeps_its_registry(original, tmp_path):
    moved = Workspace.open(original.folder.rename(tmp_path / "moved"))
    approve_second(moved)
    assert live(moved) == 2


def test_a_whole_copy_is_on_its_own(released, tmp_path):
    copy = copied(released, tmp_path / "copy")
    approve_second(copy)
    assert (live(released), live(copy)) == (1, 2)


def test_a_restored_store_stops_until_it_takes_over(released, tmp_path):
    store = released.folder / "store"
    backup = shutil.copytree(store, tmp_path / "backup")
    approve_second(released)
    shutil.rmtree(store)
    backup.rename(store)
    for command in (released.status, released.promote, released.run, released.republish):
        with pytest.raises(InputError, match=r"that the ledger in .* lacks.*--take-over"):
            command("skating")
    assert live(released) == 2
    released.republish("skating", take_over=True)
    assert (released.promote("skating").champion, live(released), blamed(released)) == (1, 1, False)


def test_a_second_registry_follows_the_store_and_blames_nobody(released, tmp_path, caplog):
    second = change_settings(copied(released, tmp_path / "second").folder, store=released.settings.store)
    second.republish("skating", take_over=True)
    approve_second(released)
    second.status("skating")
    assert "MLflow serves version 1. `sidespin promote skating`" in caplog.text
    assert live(second) == 1
    second.promote("skating")
    assert (live(second), blamed(second)) == (2, False)


def test_a_registry_older_than_the_store_stops_a_run_before_it_trains(released):
    ledger = read_ledger(released.store, "skating")
    newer = ledger.candidate(2).model_copy(update={"training": "0" * 32})
    entry = ledger.entries[-1].model_copy(update={"number": 4, "version": 3, "candidate": newer})
    entry.save(released.store, "skating/00000004")
    with pytest.raises(InputError, match="sidespin republish skating"):
        pin(released.settings, "skating")


def test_an_original_takes_its_registry_back_from_a_copy_that_was_upgraded_first(tmp_path):
    shutil.unpack_archive(ROOT / "tests" / "released" / "0.1.0.tar.xz", tmp_path / "rink", filter="data")
    (tmp_path / "rink" / "registry").rename(tmp_path / "mlflow")
    original = change_settings(tmp_path / "rink", registry=str(tmp_path / "mlflow"))
    approve_second(copied(original, tmp_path / "copy"))
    original.republish("skating", take_over=True)
    assert (live(original), blamed(original)) == (1, False)


def test_one_program_that_opens_a_workspace_and_its_copy_keeps_their_files_apart(released, tmp_path):
    copy = copied(released, tmp_path / "copy")
    for workspace in (released, copy):
        workspace.republish("skating")
        assert len(list(workspace.folder.rglob("version.txt"))) == 2
