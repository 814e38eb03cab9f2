"""Requests through plain MLflow, to the models that 0.1.0 registered and to the same ones saved today."""

import json
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow.exceptions import MlflowException
from mlflow.models import Model
from mlflow.models.utils import _enforce_schema
from mlflow.pyfunc.scoring_server import invocations
from mlflow.types import DataType

from sidespin import progress
from sidespin.inference.bundle import Bundle
from sidespin.inference.requests import folder_requests, path_requests
from sidespin.registry.publishing import save_model
from sidespin.sports import SPORTS
from sidespin_models.errors import InfrastructureError, InputError

RELEASE = Path(__file__).parents[2] / "released" / "0.1.0.tar.xz"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(RELEASE, folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def folders(released):
    """An MLflow model's folder for each sport."""
    manifests = sorted(released.glob("registry/artifacts/*/artifacts/model/data/*/bundle.json"))
    return {Bundle.open(path.parent).sport.name: path.parents[2] for path in manifests}


@pytest.fixture(scope="module", params=["0.1.0", "today"])
def models(request, folders, tmp_path_factory):
    if request.param == "today":
        saved = {sport: tmp_path_factory.mktemp(sport) / "model" for sport in folders}
        for sport, folder in folders.items():
            save_model(next(folder.glob("data/*")), {}, saved[sport])
            assert Model.load(saved[sport]).flavors["python_function"]["loader_module"] == (
                "sidespin.registry.pyfunc"
            )
        folders = saved
    return {sport: mlflow.pyfunc.load_model(str(folder)) for sport, folder in folders.items()}


@pytest.fixture(scope="module")
def clip(released):
    return str(released / "new" / "strokes" / "synthetic-01-01.mp4")


@pytest.fixture(scope="module")
def routine(released):
    return str(released / "new" / "skating" / "00.npy")


def predict(model, *rows):
    return model.predict(pd.DataFrame(rows))


def test_a_side_may_be_spelt_as_in_a_sheet(models, clip):
    answers = predict(models["strokes"], *({"video": clip, "side": side} for side in ("left", "Left", " L")))
    assert answers[0]["side"] == "left"
    assert answers == [answers[0]] * 3


def test_cut_and_whole_clips_mix_in_a_batch(models, clip):
    rows = {"video": clip, "begin": 0, "end": 10}, {"video": clip}
    cut, whole = predict(models["strokes"], *rows)
    assert [cut, whole] == [predict(models["strokes"], row)[0] for row in rows]
    assert (
        " ".join(cut)
        == "video begin end label probabilities members side box warnings version seen_in_training"
    )
    assert type(cut["end"]) is int and "end" not in whole


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"side": "banana"}, "side 'banana' is not one of left, right"),
        ({"begin": 9, "end": 3}, "give both begin and a later end"),
        ({"begin": 3}, "give both begin and a later end"),
        ({"begin": -1, "end": 3}, "frames are counted from 0"),
        ({"begin": 0, "end": 900}, "end is frame 900"),
    ],
)
def test_a_wrong_row_is_refused_by_its_file(models, clip, values, message):
    [item] = predict(models["strokes"], {"video": clip} | values)
    assert re.search(rf"synthetic-01-01\.mp4: .*{message}", item["error"]) and "label" not in item


def test_the_isus_wording_is_understood(models, routine):
    [plain] = predict(models["skating"], {"video": routine, "discipline": "women", "segment": "short"})
    assert predict(models["skating"], {"video": routine, "discipline": "Ladies", "segment": "SP"}) == [plain]
    rows = (
        {"video": routine, "segment": "gala"},
        {"video": routine, "start": 9.0, "end": 3.0},
        {"video": routine},
    )
    gala, backwards, good = predict(models["skating"], *rows)
    assert "segment 'gala' is not one of short, free" in gala["error"]
    assert "end must be at least a second after start" in backwards["error"]
    assert good == plain


def test_force_is_a_parameter_of_a_model_saved_today(folders, tmp_path):
    save_model(next(folders["skating"].glob("data/*")), {}, tmp_path / "model")
    model = mlflow.pyfunc.load_model(str(tmp_path / "model"))
    np.save(tmp_path / "frozen.npy", np.ones((48, 12)))
    table = pd.DataFrame({"video": [str(tmp_path / "frozen.npy")]})
    assert "never change" in model.predict(table)[0]["error"]
    assert "never change" in model.predict(table, params={"force": True})[0]["warnings"][0]


def test_a_model_saved_today_takes_a_sheets_text_and_a_servers_json(folders, routine, tmp_path):
    save_model(next(folders["skating"].glob("data/*")), {}, tmp_path / "model")
    model = mlflow.pyfunc.load_model(str(tmp_path / "model"))
    rows = [
        {"video": routine, "deductions": "-1,00"},
        {"video": routine, "deductions": 1},
        {"video": routine},
    ]
    reply = invocations(
        json.dumps({"dataframe_records": rows}), "application/json", model, model.metadata.get_input_schema()
    )
    assert json.loads(reply.response)["predictions"] == predict(model, {"video": routine}) * 3
    [item] = predict(model, {"video": routine, "start": "1:30", "end": 90})
    assert "end must be at least a second after start" in item["error"]


@pytest.mark.parametrize("sport", ["skating", "strokes"])
def test_the_signature_has_the_types_of_answers_and_of_errors(folders, routine, clip, sport, tmp_path):
    save_model(next(folders[sport].glob("data/*")), {}, tmp_path / "model")
    model = mlflow.pyfunc.load_model(str(tmp_path / "model"))
    inputs, outputs = model.metadata.get_input_schema().input_dict(), model.metadata.get_output_schema()
    assert inputs["video"].type == inputs["date"].type == DataType.string
    assert '"any"' not in outputs.to_json()
    items = predict(model, {"video": routine if sport == "skating" else clip}, {"video": "gone.mp4"})
    assert ["error" in item for item in items] == [False, True]
    for item in items:
        assert set(outputs.required_input_names()) <= item.keys() <= set(outputs.input_names())
        given = {name: value for name, value in item.items() if value is not None}
        _enforce_schema(pd.DataFrame([given]), outputs)


def test_mlflows_server_keeps_the_message_of_a_fault(folders, routine, monkeypatch):
    def load(_):
        raise InfrastructureError("Could not download the encoder.")

    monkeypatch.setattr("sidespin.inference.predictor.Predictor.load", load)
    model = mlflow.pyfunc.load_model(str(folders["skating"]))
    body = json.dumps({"dataframe_records": [{"video": routine}]})
    with pytest.raises(MlflowException, match="Could not download the encoder") as raised:
        invocations(body, "application/json", model, model.metadata.get_input_schema())
    assert raised.value.get_http_status_code() == 500


def test_a_sheet_and_its_defaults_are_read_by_the_same_rules(tmp_path):
    (tmp_path / "a.mp4").touch()
    (tmp_path / "labels.csv").write_text("video,side\na.mp4,\na.mp4,L\n")
    requests = folder_requests(SPORTS["strokes"], tmp_path, {"side": "R"})
    assert [request.cut.side for request in requests] == ["right", "left"]
    with pytest.raises(InputError, match="side 'banana'"):
        path_requests(SPORTS["strokes"], tmp_path, {"side": "banana"})
    (tmp_path / "labels.csv").write_text("video,begin,end\na.mp4,9,3\n")
    [request] = folder_requests(SPORTS["strokes"], tmp_path, {})
    assert "labels.csv line 2: give both begin and a later end" in request.problem


@pytest.mark.parametrize(("sport", "pattern"), [("skating", "*.npy"), ("strokes", "*.mp4")])
def test_threads_share_a_model_from_its_first_call(released, folders, sport, pattern, monkeypatch):
    monkeypatch.setattr(progress.console, "_force_terminal", True)
    rows = [{"video": str(path)} for path in sorted((released / "new" / sport).glob(pattern))[:2]] * 2
    model = mlflow.pyfunc.load_model(str(folders[sport]))
    with ThreadPoolExecutor(len(rows)) as pool:
        together = list(pool.map(lambda row: predict(model, row), rows))
    assert together == [predict(model, row) for row in rows[:2]] * 2


def test_the_loader_imports_no_pipeline():
    code = (
        "import sys, sidespin.registry.pyfunc; from sidespin.sports import SPORTS;"
        "[(sport.labels, sport.family) for sport in SPORTS.values()];"
        "print(*{name.split('.')[1] for name in sys.modules if name.startswith('sidespin.')})"
    )
    imported = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    allowed = {"registry", "inference", "sports", "sheets", "interface", "storage", "hashing", "progress"}
    assert {"inference"} < set(imported.split()) <= allowed
