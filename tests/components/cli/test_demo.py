"""The demo as a user runs it, watched for network traffic, and then the models that it leaves."""

import ipaddress
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest

from sidespin.registry.connection import tracking_uri
from sidespin.workspace import Workspace
from sidespin_models.encoders.weights import weights_folder
from sidespin_models.recipe import Pretrained, sections_in
from tests.competitions import read_sheet, write_sheet
from tests.shortcuts import extracted_here
from tests.workspaces import SIDESPIN, copied, sidespin, sidespin_json, tiny_workspace

PLAIN_MLFLOW = """
import json, sys
import mlflow, pandas
model = mlflow.pyfunc.load_model(f"models:/sidespin-{sys.argv[1]}@champion")
print(json.dumps(model.predict(pandas.DataFrame({"video": sys.argv[2:]}))))
"""


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """With the pretrained models cached, the hub is switched off, and every socket is noted."""
    folder = tmp_path_factory.mktemp("demo")
    for weights in sections_in(tiny_workspace(folder / "tiny").settings, Pretrained):
        weights_folder(weights)
    addresses = set()
    with (folder / "output").open("w") as output:
        offline = os.environ | {"HF_HUB_OFFLINE": "1"}
        process = psutil.Popen([*SIDESPIN, "demo"], cwd=folder, env=offline, stdout=output, stderr=output)
        while process.poll() is None:
            addresses |= _addresses(process)
            time.sleep(1)
    text = (folder / "output").read_text()
    assert process.returncode == 0, text
    return SimpleNamespace(workspace=Workspace.open(folder / "sidespin-demo"), text=text, addresses=addresses)


def _addresses(process):
    found = set()
    with suppress(psutil.Error):
        pids = {process.pid, *(child.pid for child in process.children(recursive=True))}
        sockets = (socket for socket in psutil.net_connections() if socket.pid in pids)
        found = {end.ip for socket in sockets for end in (socket.laddr, socket.raddr) if end}
    return {ipaddress.ip_address(address.removeprefix("::ffff:")) for address in found}


def test_it_leaves_champions_and_a_candidate_in_few_words(demo):
    status = sidespin_json(demo.workspace, "status")
    assert [sport["champion"] for sport in status.values()] == [1, 1, 1]
    assert "named by strokes version 1" in demo.text
    assert len(status["skating"]["versions"]) == 2
    assert "Extracting 8 of 56 routines" in demo.text
    [row] = sidespin_json(demo.workspace, "monitor", "skating")
    assert (row["competition"], row["version"], row["samples"], row["alerts"]) == ("synthetic-7", 1, 8, [])
    assert f"{row['loss']:.2f}" in demo.text
    assert len(demo.text.splitlines()) < 110
    assert "Warning" not in demo.text


def test_swapped_stroke_classes_are_noticed_and_true_ones_are_not(demo, tmp_path):
    workspace = copied(demo.workspace, tmp_path / "workspace")
    folder = shutil.copytree(workspace.folder / "new" / "strokes", tmp_path / "match")
    workspace.add("strokes", folder)
    extracted_here(workspace, "strokes")
    assert [row.alerts for row in workspace.monitor("strokes")] == [[]]

    rows = read_sheet(folder)
    first, second, *_ = sorted({row["label"] for row in rows})
    swapped = [
        row | {"label": {first: second, second: first}.get(row["label"], row["label"])} for row in rows
    ]
    workspace.add("strokes", write_sheet(folder, swapped))
    [[alert]] = (row.alerts for row in workspace.monitor("strokes"))
    assert f"'{first}' and '{second}' are swapped" in alert


def test_nothing_listens_or_connects_beyond_loopback(demo):
    assert demo.addresses
    assert [address for address in demo.addresses if not address.is_loopback] == []


@pytest.mark.parametrize("sport", ["skating", "strokes"])
def test_plain_mlflow_answers_as_predict_does(demo, sport):
    videos = sorted((demo.workspace.folder / "new" / sport).glob("*.mp4"))[:3]
    environment = os.environ | {"MLFLOW_TRACKING_URI": tracking_uri(demo.workspace.settings)}
    line = [sys.executable, "-c", PLAIN_MLFLOW, sport, *videos]
    served = subprocess.run(line, env=environment, stdout=subprocess.PIPE, check=True).stdout
    assert json.loads(served) == sidespin_json(demo.workspace, "predict", sport, *videos)


def test_the_champion_scores_real_footage_and_awkward_files(demo, realdata, tmp_path):
    videos = [realdata / "footage" / "skating-axel-1080p.mp4", *sorted((realdata / "awkward").iterdir())]
    refused = sidespin_json(demo.workspace, "predict", "skating", *videos, status=2)
    assert all("--force" in item["error"] for item in refused)  # The champion knows only drawn skaters.
    answers = sidespin_json(demo.workspace, "predict", "skating", *videos, "--force")
    assert [answer["video"] for answer in answers] == list(map(str, videos))
    for answer in answers:
        assert sum(clip["tes"] for clip in answer["timeline"]) == pytest.approx(
            answer["scores"]["tes"], abs=0.1
        )
    sidespin(demo.workspace, "predict", "skating", videos[0], "--force", "--out", tmp_path / "timeline.png")
    assert (tmp_path / "timeline.png").read_bytes().startswith(b"\x89PNG")
