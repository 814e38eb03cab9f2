"""A workspace of 0.1.0, which has a strokes champion and no rallies section, takes the new sport."""

import shutil

import numpy as np
import pytest

from sidespin_models.errors import InfrastructureError
from sidespin_models.media.writer import write_video
from sidespin_models.strokes import family as strokes_family
from tests.competitions import read_sheet, write_sheet
from tests.shortcuts import extracted_here
from tests.workspaces import copied, sidespin


@pytest.fixture(scope="module")
def match(samples):
    return samples / "rallies" / "synthetic-7"


def test_it_passes_the_gate_against_the_metronome(with_rallies):
    [version] = with_rallies.status("rallies")["rallies"].versions
    assert (version.verdict, version.standing) == ("pass", "champion") and version.metrics["f1"] > 0.8
    page = with_rallies.report("rallies").report.read_text()
    assert "a blind metronome gets" in page and "Found, missed and false" in page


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
    finished = sidespin(with_rallies, "predict", "rallies", *videos, "--out", tmp_path / "a.vtt", status=2)
    assert "text.mp4: The file is not a video" in finished.stderr and "blank.mp4:" not in finished.stderr
    assert "named by strokes version 1" in finished.stdout and "Strokes by each player" in finished.stdout
    cues = {path.stem: path.read_text().count("-->") for path in (tmp_path / "a.vtt").iterdir()}
    assert cues.keys() == {"blank", "synthetic-07-01"} and cues["blank"] == 0 < cues["synthetic-07-01"]


def test_strokes_are_found_although_the_strokes_model_cannot_be_loaded(with_rallies, match, monkeypatch):
    def unavailable(*_):
        raise InfrastructureError("The weights cannot be downloaded.")

    monkeypatch.setattr(strokes_family, "extractor", unavailable)
    [one] = with_rallies.predict("rallies", match / "synthetic-07-01.mp4")
    assert one.answer.strokes and one.named_by is None
    assert one.answer.warnings == ["Nothing is named, as the strokes model could not be loaded."]
