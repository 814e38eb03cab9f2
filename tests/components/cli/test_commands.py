import csv
import json
import subprocess
import sys

import pytest

from sidespin.workspace import Workspace
from tests.competitions import skating_rows, write_sheet
from tests.workspaces import SIDESPIN, sidespin, sidespin_json

HEAVY = {"torch", "ray", "dvc", "great_expectations", "airflow", "kfp", "transformers", "av"}


def imported_by(*arguments):
    line = [sys.executable, "-X", "importtime", *SIDESPIN[1:], *map(str, arguments)]
    finished = subprocess.run(line, capture_output=True, text=True, check=True)
    return {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}


def test_help_status_and_an_idle_run_import_nothing_heavy(candidate):
    assert imported_by("--help").isdisjoint(HEAVY | {"mlflow", "numpy", "pydantic"})
    assert imported_by("-C", candidate.folder, "status").isdisjoint(HEAVY)
    assert imported_by("-C", candidate.folder, "run", "skating").isdisjoint(HEAVY)


def test_init_makes_a_workspace_once(tmp_path, monkeypatch):
    init = [*SIDESPIN, "init", str(tmp_path / "my models"), "--profile", "cuda"]
    assert subprocess.run(init).returncode == 0
    assert subprocess.run(init).returncode == 2
    monkeypatch.setenv("SIDESPIN_WORKSPACE", str(tmp_path / "my models"))
    workspace = Workspace.open()
    assert workspace.settings.profile == "cuda"
    assert sidespin_json(workspace, "run", "strokes")["outcome"] == "not_enough_data"
    assert sidespin_json(workspace, "status")["skating"]["champion"] is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "curling"], "Choose from: skating, strokes"),
        (["run", "skating", "--set", "sede=1"], "Did you mean skating.seed?"),
        (["run", "skating", "--data-version", "9"], "no data version 9"),
        (["add", "skating", "nowhere"], "nowhere is not a folder"),
        (["report", "skating", "7"], "no skating version 7"),
        (["report", "strokes"], "sidespin run"),
        (["predict", "skating", "nothing.mp4"], "no file nothing.mp4"),
        (["predict", "skating", __file__], "no skating champion yet"),
    ],
)
def test_a_wrong_request_exits_2_with_the_remedy(candidate, arguments, message):
    finished = sidespin(candidate, *arguments, "--json", status=2)
    assert message in finished.stderr
    assert finished.stdout == ""


def test_from_candidate_to_standings(candidate, samples, tmp_path):
    assert "Version 1 waits" in sidespin(candidate, "status", "skating").stdout
    approval = sidespin_json(candidate, "approve", "skating", 1, "--reason", "[bold]fine", fresh=True)
    assert approval["champion"] == 1
    assert "[bold]fine" in sidespin(candidate, "history", "skating").stdout
    assert [record["action"] for record in sidespin_json(candidate, "history", "skating")] == ["approved"]
    result = sidespin_json(candidate, "run", "skating")
    assert (result["outcome"], result["version"], result["verdict"]) == ("up_to_date", 1, "pass")
    assert result["report"] == sidespin_json(candidate, "report", "skating")["report"]

    rows = skating_rows(tmp_path / "new", 9)
    write_sheet(
        tmp_path / "new",
        [{"video": row["video"], "skater": f"=Skater {n}", "segment": "free"} for n, row in enumerate(rows)],
    )
    answers = sidespin_json(candidate, "predict", "skating", tmp_path / "new")
    assert [answer["scores"]["tes"] for answer in answers] == pytest.approx(
        [row["tes"] for row in rows], abs=5
    )
    with (candidate.reports / "skating-new.csv").open(encoding="utf-8-sig", newline="") as file:
        standings = list(csv.reader(file))[1:]
    assert len(standings) == 8
    assert not any(cell.startswith("=") for row in standings for cell in row)

    video = next((samples / "skating").rglob("*.mp4"))
    assert (
        "trained on precomputed features" in sidespin(candidate, "predict", "skating", video, status=2).stderr
    )


def test_doctor_tries_everything_and_says_what_fails(workspace, monkeypatch):
    monkeypatch.setenv("SIDESPIN_MODELS", str(workspace.folder / "no-models"))
    settings = workspace.folder / "sidespin.yaml"
    settings.write_text("skating: {features: {video_encoder: ./nothing}}")
    findings = {
        one["name"]: one for one in json.loads(sidespin(workspace, "doctor", "--json", status=1).stdout)
    }
    assert {name: one["state"] for name, one in findings.items() if one["state"] != "ok"} == {
        str(workspace.folder / "nothing"): "fail",
        "pose_landmark_full.tflite": "warning",
    }
    assert "no-models" in findings["pose_landmark_full.tflite"]["detail"]
    assert findings.keys() >= {
        "settings",
        "store",
        "registry",
        "ray",
        "cuda",
        "decoders",
        "openai/whisper-tiny",
    }
