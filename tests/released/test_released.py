"""Workspaces that earlier releases wrote still open whole."""

import json
import shutil
from pathlib import Path

import pytest

from sidespin.overview import overview
from sidespin.registry.decisions import approve, rollback
from sidespin.runner import run_steps
from sidespin.steps.pin import pin_evaluation
from sidespin.steps.promote import check_live
from sidespin.workspace import Workspace
from tests.workspaces import dvc_pull, sidespin_json


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.tar.xz")), ids=lambda path: path.name)
def workspace(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path, filter="data")
    return Workspace.open(tmp_path)


@pytest.mark.parametrize(("sport", "numbers"), [("skating", "scores"), ("strokes", "probabilities")])
def test_its_champions_give_the_same_answers(workspace, sport, numbers):
    expected = json.loads((workspace.folder / "expected.json").read_text())[sport]
    found = sidespin_json(workspace, "predict", sport, workspace.folder / "new" / sport)
    for before, now in zip(expected, found, strict=True):
        assert now[numbers] == pytest.approx(before[numbers], abs=0.1)
    assert check_live(workspace.settings, sport) == 1


def test_its_data_and_ledger_can_be_read_and_continued(workspace):
    assert (
        sum(competition.samples for competition in overview(workspace.settings, "skating").competitions) == 48
    )
    workspace.follow_data()
    dvc_pull(workspace.folder)
    assert len(list((workspace.folder / "data" / "skating").rglob("*.npy"))) == 48

    assert (
        run_steps(workspace.settings, pin_evaluation(workspace.settings, "skating", 2)).metrics[
            "tes_spearman"
        ]
        > 0.5
    )
    approve(workspace.settings, "skating", 2, by="ana", reason="a test", override=True)
    assert rollback(workspace.settings, "skating", None, by="ana").version == 1
