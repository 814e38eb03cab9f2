"""A workspace of 0.1.0, which has a strokes champion and no rallies section, takes the new sport."""

import shutil

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest

from sidespin.inference.schema import item_model
from sidespin.registry.tracking import Registry
from sidespin.sports.rallies import RALLIES
from sidespin_models.errors import InfrastructureError
from sidespin_models.media.writer import write_video
from sidespin_models.strokes import family as strokes_family
from tests.competitions import read_sheet, write_sheet
from tests.shortcuts import extracted_here
from tests.workspaces import copied


@pytest.fixture(scope="module")
def match(samples):
    return samples / "rallies" / "synthetic-7"


def test_it_passes_the_gate_against_the_metronome(with_rallies):
    [version] = with_rallies.status("rallies")["rallies"].versions
    assert (version.verdict, version.standing) == ("pass", "champion") and version.metrics["f1"] > 0.8
    page = with_rallies.report("rallies").report.read_text()
    assert "a blind metronome gets" in page and "Found, missed and false" in page


def test_found_strokes_are_named_corrected_and_added_for_either_model(with_rallies, match, tmp_path):
    workspace = copied(with_rallies, tmp_path / "workspace")
    folder = shutil.copytree(match, tmp_path / "final", copy_function=shutil.copyfile)
    predicted = workspace.predict("rallies", folder, out=folder / "found.csv")
    assert np.mean([one.loss for one in predicted]) < 0.2
    item = predicted[0].as_json()
    assert item["named_by"] == 1 and all(stroke["label"] for stroke in item["strokes"])
    assert item_model(RALLIES).model_validate(item).model_fields_set == item.keys() - {"marks", "loss"}

    (folder / "found.csv").replace(folder / "labels.csv")
    rows = read_sheet(folder)[1:]
    write_sheet(folder, rows)
    as_videos, as_strokes = (workspace.add(sport, folder) for sport in ("rallies", "strokes"))
    assert (as_videos.accepted, as_videos.quarantined) == (len(predicted), [])
    assert (as_strokes.accepted, as_strokes.quarantined) == (len(rows), [])


def test_the_track_record_notices_times_that_are_shifted(with_rallies, match, tmp_path):
    workspace = copied(with_rallies, tmp_path / "workspace")
    folder = shutil.copytree(match, tmp_path / "final", copy_function=shutil.copyfile)
    workspace.add("rallies", folder)
    extracted_here(workspace, "rallies")
    assert [row.alerts for row in workspace.monitor("rallies")] == [[]]
    early = [row | {"time": float(row["time"]) - 0.3} for row in read_sheet(folder)]
    workspace.add("rallies", write_sheet(folder, early))
    [[alert]] = (row.alerts for row in workspace.monitor("rallies"))
    assert "s too early" in alert


def test_footage_without_play_has_no_strokes_and_a_bad_file_costs_only_itself(with_rallies, match, tmp_path):
    write_video(tmp_path / "blank.mp4", np.zeros((75, 72, 128, 3), np.uint8))
    (tmp_path / "text.mp4").write_text("No video.")
    videos = [tmp_path / "blank.mp4", tmp_path / "text.mp4", match / "synthetic-07-01.mp4"]
    blank, text, _ = with_rallies.predict("rallies", *videos, out=tmp_path / "a.vtt")
    assert blank.answer.strokes == [] and "text.mp4: The file is not a video" in text.error
    cues = {path.stem: path.read_text().count("-->") for path in (tmp_path / "a.vtt").iterdir()}
    assert cues.keys() == {"blank", "synthetic-07-01"} and cues["blank"] == 0 < cues["synthetic-07-01"]


def test_strokes_are_found_although_the_strokes_model_cannot_be_loaded(with_rallies, match, monkeypatch):
    def unavailable(*_):
        raise InfrastructureError("The weights cannot be downloaded.")

    monkeypatch.setattr(strokes_family, "extractor", unavailable)
    [one] = with_rallies.predict("rallies", match / "synthetic-07-01.mp4")
    assert one.answer.strokes and one.named_by is None
    assert "Nothing is named, as the strokes model could not be loaded." in one.answer.warnings


def test_the_mlflow_model_finds_the_same_strokes_unnamed_also_in_a_part(with_rallies, match, tmp_path):
    model = mlflow.pyfunc.load_model(Registry(with_rallies.settings, "rallies").download_model(1, tmp_path))
    video = str(match / "synthetic-07-01.mp4")
    whole, part, wrong = model.predict(pd.DataFrame({"video": video, "start": [None, "0:01.5", "90"]}))
    [named] = with_rallies.predict("rallies", video)
    unnamed = [one.model_dump(exclude={"label", "label_confidence"}) for one in named.answer.strokes]
    assert whole["strokes"] == unnamed and "named_by" not in whole
    assert part["strokes"][-1]["time"] == pytest.approx(unnamed[-1]["time"], abs=0.12)
    assert part["strokes"][0]["time"] >= 1.5 and "start is at 90 s" in wrong["error"]
