"""Workspaces that earlier releases wrote still open whole."""

import json
import shutil
import time
from importlib import metadata
from pathlib import Path

import mlflow
import pandas as pd
import pytest
import torch

from sidespin.approval.decisions import approve, check_live, rollback
from sidespin.maintenance.gc import DAY, find_garbage
from sidespin.maintenance.status import sport_status
from sidespin.orchestration.runner import run_steps
from sidespin.runs.context import RunContext
from sidespin.steps.pin import pin, pin_evaluation
from sidespin.storage.feature_cache import feature_path
from sidespin.storage.keys import feature_keys
from sidespin.workspace import Workspace
from tests.shortcuts import registered_here
from tests.workspaces import dvc_pull, sidespin_json

HERE = Path(__file__).parent
RECORDED = {path.stem: json.loads(path.read_text()) for path in sorted(HERE.glob("*.json"))}
NAMES = {"label", "label_confidence", "named_by"}
NUMBERS = {"scores", "intervals", "probabilities", "time", "label_confidence"}
every_champion = pytest.mark.parametrize(
    ("release", "sport"), [(release, sport) for release, answers in RECORDED.items() for sport in answers]
)


@pytest.fixture
def workspace(release, tmp_path):
    shutil.unpack_archive(HERE / f"{release}.tar.xz", tmp_path, filter="data")
    return Workspace.open(tmp_path)


def leaves(document, path=()):
    """Every number and text of a JSON document, by its path."""
    if not isinstance(document, dict | list):
        return {path: document}
    items = document.items() if isinstance(document, dict) else enumerate(document)
    return {place: leaf for key, value in items for place, leaf in leaves(value, (*path, key)).items()}


@pytest.fixture
def in_fp32(monkeypatch):
    """As the answers were recorded. A processor with bfloat16 moves probabilities by up to 0.015."""
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    monkeypatch.setattr("sidespin_models.gpu.device.gpu_problem", lambda: "It is not wanted.")


def test_this_release_has_stored_a_workspace():
    assert metadata.version("sidespin") in RECORDED


@every_champion
def test_its_models_load_through_plain_mlflow_and_give_the_recorded_answers(
    release, workspace, sport, monkeypatch, in_fp32
):
    sidespin_json(workspace, "promote", sport)  # Tells the registry where the workspace now lies.
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{workspace.settings.registry}/mlflow.db")
    monkeypatch.chdir(workspace.folder / "new" / sport)
    recorded = RECORDED[release][sport]

    model = mlflow.pyfunc.load_model(f"models:/sidespin-{sport}@champion")
    found = leaves(model.predict(pd.DataFrame({"video": [answer["video"] for answer in recorded]})))

    expected = leaves(recorded)
    if sport == "rallies":  # Only sidespin asks the strokes champion for their names.
        expected = {path: leaf for path, leaf in expected.items() if path[-1] not in NAMES}
    assert {path: found.get(path) for path in expected} == pytest.approx(expected, abs=2e-4)


@every_champion
def test_nothing_in_it_is_extracted_again(workspace, sport):
    def features():
        return {entry.key: entry.stamp for entry in workspace.store.entries("features/")}

    before = features()
    run = RunContext(
        workspace.settings, run_steps(workspace.settings, pin(workspace.settings, sport), ["validate"])
    )
    wanted = {feature_path(key) for key in feature_keys(run.recipe, run.selection.samples)}
    assert wanted <= before.keys() and len(wanted) == len(run.selection.samples)
    assert run_steps(workspace.settings, run.state, ["extract"]).extracted == 0
    assert sidespin_json(workspace, "evaluate", sport, 1)["extracted"] == 0
    assert features() == before

    garbage = find_garbage(workspace.settings, now=time.time() + 30 * DAY)
    assert before.keys().isdisjoint(item.entry.key for item in garbage)


@every_champion
def test_its_champions_give_the_same_answers(release, workspace, sport):
    found = leaves(sidespin_json(workspace, "predict", sport, workspace.folder / "new" / sport))
    # That process may have used bfloat16, which can tip a close choice, so only numbers are compared.
    expected = {path: leaf for path, leaf in leaves(RECORDED[release][sport]).items() if NUMBERS & {*path}}
    assert expected and {path: found.get(path) for path in expected} == pytest.approx(expected, abs=0.03)
    assert check_live(workspace.settings, sport) == 1


@pytest.mark.parametrize("release", RECORDED)
def test_its_data_and_ledger_can_be_read_and_continued(workspace):
    assert (
        sum(competition.samples for competition in sport_status(workspace.settings, "skating").competitions)
        == 48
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


@pytest.mark.parametrize("release", ["0.1.0"])
def test_a_run_gives_its_data_a_model_with_intervals_and_mlflow_names_each_version(workspace, monkeypatch):
    assert registered_here(workspace).version == 3
    workspace.republish("skating")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{workspace.settings.registry}/mlflow.db")
    video = workspace.folder / "new" / "skating" / "00.npy"
    for version in (1, 3):
        model = mlflow.pyfunc.load_model(f"models:/sidespin-skating/{version}")
        [item] = model.predict(pd.DataFrame({"video": [str(video)]}))
        assert item == workspace.predict("skating", video, version=version)[0].as_json()
        assert item["version"] == version and bool(item["intervals"]) is (version == 3)
