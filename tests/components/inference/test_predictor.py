"""What `predict` says of each input, with the models that 0.1.0 registered."""

import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from sidespin.inference.predictor import Predictor
from sidespin.inference.requests import file_request
from sidespin.registry.alias import fetch_bundle
from sidespin.sports import SPORTS
from sidespin.workspace import Workspace
from sidespin_models.errors import InputError
from sidespin_models.media.writer import write_video
from tests.competitions import read_sheet, skating_competition, write_sheet
from tests.workspaces import sidespin

RELEASE = Path(__file__).parents[2] / "released" / "0.1.0.tar.xz"

# Stands in for a decoder's bug, which strikes in mid-video and only for pictures of one width.
CRASHING_DECODER = """
import os, sys
if "inspection_child" in sys.orig_argv[-1]:
    from sidespin_models.media.video import Video
    convert = Video._converted
    Video._converted = lambda self, frame, *rest: (
        os.abort() if frame.width == 130 and 0.2 < frame.time < 0.6 else convert(self, frame, *rest)
    )
"""

# The release's skating model takes no video, so the demo's encoders stand in for its own.
PREDICTION = """
import sidespin, torch
from sidespin_models.skating.synthetic import DEMO_FEATURES
from sidespin_models.interface import Recording
from sidespin_models.skating import family, sample, settings
from pathlib import Path

[answer] = sidespin.open({folder!r}).predict("strokes", {clip!r})
extractor = family.extractor(settings.SkatingRecipe(features=DEMO_FEATURES), torch.device("cpu"))
[routine] = extractor.extract([Recording(Path({routine!r}), "a.mp4", dict(), dict(a=sample.RoutineCut()))])
print(answer.answer.probabilities, routine.features["runs"].sum(), routine.features["audio"].sum())
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(RELEASE, folder, filter="data")
    return Workspace.open(folder)


@pytest.fixture(scope="module")
def name_strokes(released, tmp_path_factory):
    predictor = Predictor(fetch_bundle(released.settings, "strokes", None, tmp_path_factory.mktemp("bundle")))

    def predict(*rows, force=False):
        predicted = predictor.predict([file_request(predictor.sport, row) for row in rows], force)
        return [one.as_json() for one in predicted]

    return predict


@pytest.fixture
def clip(released):
    return released.folder / "new" / "strokes" / "synthetic-01-01.mp4"


def test_a_later_process_answers_alike_without_the_networks_libraries(released, clip, samples):
    routine = min((samples / "skating").glob("*/*.mp4"))
    script = PREDICTION.format(folder=str(released.folder), clip=str(clip), routine=str(routine))
    # Not in this process, where what earlier tests have left can change the last digits.
    first = subprocess.check_output([sys.executable, "-c", script], text=True)
    slow = "{'timm', 'transformers', 'torchvision', 'torch._dynamo', 'pandas', 'mlflow'}"
    script += f"import sys; print({slow} & {{*sys.modules}})"
    later = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert later == f"{first}set()\n"


def test_each_bad_input_costs_only_itself_and_the_exit_status_is_2(released, tmp_path):
    folder = skating_competition(tmp_path, 9)
    (folder / "01.npy").write_bytes((folder / "01.npy").read_bytes()[:200])
    np.save(folder / "02.npy", np.ones((40, 12)))
    np.save(folder / "03.npy", np.ones((40, 5)))
    huge = np.load(folder / "04.npy")
    huge[3, 3] = 1e6
    np.save(folder / "04.npy", huge)
    (folder / "05.npy").unlink()
    (tmp_path / "empty").mkdir()

    finished = sidespin(
        released, "predict", "skating", folder, "gone.npy", tmp_path / "empty", "--json", status=2
    )
    items = json.loads(finished.stdout)
    assert [item["video"] for item in items[:8]] == [f"{number:02}.npy" for number in range(8)]
    reasons = {1: "not a complete", 2: "never change", 3: "features[5]", 4: "too large", 5: "05.npy"}
    reasons |= {8: "no file gone.npy", 9: "no labels.csv"}
    for index, item in enumerate(items):
        assert (item["version"], item["seen_in_training"]) == (1, False)
        assert ("scores" in item) is ("error" not in item) is (index not in reasons)
        if index in reasons:
            assert reasons[index] in item["error"] and item["error"] in finished.stderr

    with (released.reports / "skating-cup-09.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0])[:6] == ["place", "skater", "video", "tes", "pcs", "total"]
    assert [(row["place"], bool(row["error"])) for row in rows] == [(str(n), False) for n in (1, 2, 3)] + [
        ("", True)
    ] * 5


def test_force_answers_junk_with_the_reason_as_a_warning_but_no_broken_file(released, tmp_path):
    np.save(tmp_path / "frozen.npy", np.ones((48, 12)))
    (tmp_path / "broken.npy").touch()
    frozen, broken = released.predict("skating", tmp_path / "frozen.npy", tmp_path / "broken.npy", force=True)
    assert frozen.error is None and "never change" in frozen.answer.warnings[0]
    assert broken.answer is None and "broken.npy" in broken.error


@pytest.mark.parametrize("scale", [1e-3, 1, 100])
def test_one_row_repeated_with_jitter_is_refused_at_any_scale(released, tmp_path, scale):
    routine = np.load(released.folder / "new" / "skating" / "00.npy")
    jitter = np.random.default_rng(0).normal(0, 1e-4, routine.shape)
    np.save(tmp_path / "frozen.npy", scale * (routine[0] + jitter))
    np.save(tmp_path / "moving.npy", scale * routine)
    frozen, moving = released.predict("skating", tmp_path / "frozen.npy", tmp_path / "moving.npy")
    assert "stand still for 100%" in frozen.error and moving.error is None


def test_features_of_a_length_far_outside_training_are_refused_unless_forced(released, tmp_path):
    files = [tmp_path / f"{rows}.npy" for rows in (2, 3000, 20, 150)]
    for file in files:
        np.save(file, np.random.default_rng(0).normal(0, 0.3, (int(file.stem), 12)))
    short, long, *unusual = released.predict("skating", *files)
    assert "too short for a routine" in short.error and "too long for one routine" in long.error
    assert all("than any in training" in each.answer.warnings[0] for each in unusual)
    short, long = released.predict("skating", *files[:2], force=True)
    assert "too short" in short.answer.warnings[0] and "too long" in long.answer.warnings[0]


def test_marks_stand_beside_the_answers_and_a_learnt_routine_is_called_so(released, tmp_path):
    folder = skating_competition(tmp_path, 6)
    rows = read_sheet(folder)
    rows[1] |= {"tes": "", "pcs": ""}
    write_sheet(folder, rows)
    marked, unmarked, *_ = released.predict("skating", folder, out=tmp_path / "out.csv")

    tes, pcs, scores = float(rows[0]["tes"]), float(rows[0]["pcs"]), marked.answer.scores
    assert marked.as_json()["marks"] == {"tes": tes, "pcs": pcs}
    assert marked.loss == pytest.approx(abs(scores.tes - tes) + abs(scores.pcs - pcs))
    assert unmarked.answer and "marks" not in unmarked.as_json()
    assert marked.seen_in_training and marked.answer.intervals is None
    row = next(
        row
        for row in csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
        if row["video"] == "00.npy"
    )
    assert float(row["total_error"]) == pytest.approx(scores.tes + scores.pcs - tes - pcs, abs=1e-3)
    assert row["seen_in_training"] == "yes" and "trained on this routine" in row["warnings"]


def test_a_stroke_says_which_player_was_judged(name_strokes, clip):
    [item] = name_strokes({"video": clip})
    x, y = np.load(clip.with_suffix(".pose.npy"))[8, :, :2].mean(0)
    left, top, right, bottom = item["box"]
    assert left < x < right and top < y < bottom
    assert item["side"] == ("left" if left + right < 1 else "right")


def test_a_stroke_of_one_frame_is_refused_unless_forced(name_strokes, clip):
    rows = {"video": clip, "begin": 3, "end": 4}, {"video": clip}
    short, whole = name_strokes(*rows)
    assert "too short for a stroke" in short["error"] and "label" in whole
    forced, _ = name_strokes(*rows, force=True)
    assert "too short for a stroke" in forced["warnings"][0]


def test_a_blank_video_or_a_crash_of_the_decoder_costs_that_file(name_strokes, clip, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(CRASHING_DECODER)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    poses = np.load(clip.with_suffix(".pose.npy"))
    for name, width in (("crash", 130), ("black", 128)):
        write_video(tmp_path / f"{name}.mp4", np.zeros((len(poses), 96, width, 3), np.uint8), 20)
        np.save(tmp_path / f"{name}.pose.npy", poses)
    crash, black, good = name_strokes(
        *({"video": v} for v in (tmp_path / "crash.mp4", tmp_path / "black.mp4", clip))
    )
    assert "crash.mp4: The video crashes the decoder" in crash["error"]
    assert "blank for 100%" in black["error"]
    assert [good] == name_strokes({"video": clip})


@pytest.mark.parametrize("sport", SPORTS)
@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("answers.txt", r"\.csv for"),
        ("labels.csv", "pass predictions off"),
        ("file/below.csv", "is not a folder"),
        ("folder.csv", "is a folder"),
        (f"{'long' * 100}.csv", "cannot be written"),
    ],
    ids=lambda text: text[:12],
)
def test_a_wrong_out_is_refused_before_a_model_is_fetched(released, clip, tmp_path, sport, out, message):
    (tmp_path / "file").touch()
    (tmp_path / "folder.csv").mkdir()
    with pytest.raises(InputError, match=message):
        released.predict(sport, clip, version=99, out=tmp_path / out)
