import os
import shutil
from contextlib import nullcontext
from unittest.mock import patch

import pytest
from filelock import FileLock

from sidespin.registry.sqlite import DATABASE, create_database
from sidespin.sports import SPORTS
from sidespin.steps.ingest import add
from sidespin.storage.local import LocalStore
from sidespin.workspace import Workspace
from tests.competitions import skating_competition
from tests.conftest import ROOT
from tests.shortcuts import quick_registration, registered_here
from tests.workspaces import change_settings, copied, tiny_workspace


@pytest.fixture
def workspace(tmp_path):
    return tiny_workspace(tmp_path / "workspace")


@pytest.fixture(scope="session")
def cups(tmp_path_factory):
    """Six competitions of precomputed features. Not to be changed."""
    parent = tmp_path_factory.mktemp("cups")
    return [str(skating_competition(parent, number)) for number in range(1, 7)]


def _made_once(tmp_path_factory, name, make):
    """A workspace that the processes of one test run share."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / name
    with FileLock(folder.with_suffix(".lock")):
        if not (made := folder.with_suffix(".made")).exists():
            make(folder)
            made.touch()
    return Workspace.open(folder)


@pytest.fixture(scope="session")
def _with_candidate(tmp_path_factory, cups):
    def make(folder):
        workspace = tiny_workspace(folder)
        add(workspace.settings, "skating", cups)
        assert registered_here(workspace).verdict == "pass"

    return _made_once(tmp_path_factory, "candidate", make)


@pytest.fixture(scope="session")
def _with_candidates(tmp_path_factory, _with_candidate):
    def make(folder):
        workspace = copied(_with_candidate, folder)
        for seed in range(1, 8):
            assert registered_here(workspace, overrides=[f"seed={seed}"]).verdict == "pass"

    return _made_once(tmp_path_factory, "candidates", make)


@pytest.fixture
def candidate(tmp_path, _with_candidate):
    """A workspace in which version 1, trained on `cups`, has passed and waits."""
    return copied(_with_candidate, tmp_path / "workspace")


@pytest.fixture
def candidates(tmp_path, _with_candidates):
    """As `candidate`, and versions 2 to 8 wait too, as experiments with other seeds."""
    return copied(_with_candidates, tmp_path / "workspace")


@pytest.fixture
def released(tmp_path):
    """What 0.1.0 wrote: version 1 of both sports is champion, and skating version 2 is undecided."""
    shutil.unpack_archive(ROOT / "tests" / "released" / "0.1.0.tar.xz", tmp_path / "rink", filter="data")
    workspace = Workspace.open(tmp_path / "rink")
    workspace.promote("skating")
    return workspace


@pytest.fixture(scope="session")
def with_rallies(tmp_path_factory, samples):
    """What 0.1.0 wrote, in which rallies version 1 has since become champion. Not to be changed."""

    def make(folder):
        shutil.unpack_archive(ROOT / "tests" / "released" / "0.1.0.tar.xz", folder, filter="data")
        workspace = change_settings(folder, rallies=SPORTS["rallies"].synthetic.SETTINGS)
        workspace.add("rallies", *sorted((samples / "rallies").iterdir())[:6])
        registered_here(workspace, "rallies")
        with quick_registration():
            workspace.approve("rallies", 1)

    return _made_once(tmp_path_factory, "rallies", make)


@pytest.fixture(scope="session", autouse=True)
def _one_migration(tmp_path_factory):
    """MLflow takes a second to make its tables, so this process copies the first empty ones."""
    empty = tmp_path_factory.mktemp("empty-registry")

    def copy_database(folder):
        if not (empty / DATABASE).exists():
            create_database(empty)
        LocalStore(folder).create(DATABASE, (empty / DATABASE).read_bytes())

    with patch("sidespin.registry.connection.create_database", copy_database):
        yield


@pytest.fixture(autouse=True)
def checked_here(request):
    with nullcontext() if request.node.get_closest_marker("fresh_smoke_test") else quick_registration():
        yield


@pytest.fixture
def unverified(monkeypatch):
    """Skips the check before promotion, which takes seconds, in tests of who may decide what."""
    monkeypatch.setattr("sidespin.approval.decisions.verify", lambda *_: None)
