import csv
import re
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock
from xml.etree import ElementTree

import av
import numpy as np
import pytest

from sidespin.inference.requests import path_requests
from sidespin.interface.exports import check_destination
from sidespin.interface.samples import Predicted
from sidespin.sheets.mediaeval import PREDICTED
from sidespin.sports.rallies import RALLIES, report
from sidespin.sports.strokes import STROKES
from sidespin.storage.sources import Source
from sidespin.workspace.predictions import write_predictions
from sidespin_models.errors import InputError
from sidespin_models.media.inspection import inspect_files
from sidespin_models.media.writer import write_video
from tests.components.sports.answers import rally_answer

ODD_NAME = "=Kür <b>#1 & 50%?.mp4"
TIMES = [0.2, 1.0, 1.6, 6.0, 6.8]
LABELS = ["Serve", "=Push", "<i>Loop</i> --> & more", "Serve", "Block"]


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    path = tmp_path_factory.mktemp("match #2") / ODD_NAME
    write_video(path, (np.full((36, 64, 3), number, np.uint8) for number in range(200)), 25)
    return path


def found(path, times=TIMES, labels=LABELS, **options):
    answer = RALLIES.prediction(**rally_answer(times, seconds=8.0, labels=labels, **options))
    return Predicted(str(path), RALLIES.cut(), RALLIES.details(), answer, version=3, path=Path(path))


def rows_of(sport, folder):
    def inspect(names):
        return {name: inspect_files([(folder / name, name)])[0] for name in names}

    return sport.labels.place(sport.labels.read(Source.at(str(folder)).folder(), labelled=True), inspect).rows


def test_the_sheet_is_read_back_as_labels_for_either_model(video, tmp_path):
    write_predictions(RALLIES, [found(video)], tmp_path / "found.csv")
    (tmp_path / "found.csv").rename(tmp_path / "labels.csv")
    shutil.copy(video, tmp_path)
    sides = ["left", "right", "left", "right", "left"]

    [row] = rows_of(RALLIES, tmp_path)
    assert (row.problem, row.values["video"]) == (None, ODD_NAME)
    assert [tuple(map(one.get, ("time", "side", "label"))) for one in row.values["strokes"]] == [
        *zip(TIMES, sides, LABELS, strict=True)
    ]
    rows = rows_of(STROKES, tmp_path)
    assert [(row.problem, row.values["side"]) for row in rows] == [(None, side) for side in sides]
    assert [rows[3].values[name] for name in ("video", "begin", "end", "label")] == [
        ODD_NAME,
        138,
        162,
        "Serve",
    ]


def test_a_video_with_an_error_does_not_come_back_as_one_without_play(video, tmp_path):
    empty, broken = (Path(shutil.copy(video, tmp_path / name)) for name in ("empty.mp4", "broken.mp4"))
    predicted = [found(empty, [], None), replace(found(broken), answer=None, error="Damaged.")]
    write_predictions(RALLIES, predicted, tmp_path / "found.csv")
    (tmp_path / "found.csv").rename(tmp_path / "labels.csv")
    accepted, refused = rows_of(RALLIES, tmp_path)
    assert (accepted.problem, accepted.values["strokes"]) == (None, [])
    assert "is not a time" in refused.problem


def test_the_sheet_marks_what_to_check_and_tells_videos_of_one_name_apart(tmp_path):
    twice = found("day 1/a.mp4", sides=["near", "far", "far", "far", "near"])
    write_predictions(RALLIES, [twice, found("day 2/a.mp4")], tmp_path / "found.csv")
    rows = list(csv.DictReader((tmp_path / "found.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert [row["check"] for row in rows[:5]] == ["stroke", "", "side", "", "label"]
    assert {row["video"] for row in rows} == {"day 1/a.mp4", "day 2/a.mp4"}
    brief = report.table([twice], brief=True)
    assert brief.header[0] == "rally" and report.table([twice, twice], brief=True).header[0] == "video"
    counts = brief.totals
    assert dict(zip(counts.header, *counts.rows, strict=True)) == {
        "video": "a.mp4", "length": "0:08", "rallies": 2, "longest": 3, "strokes": 5, "near": 2, "far": 3,
    }  # fmt: skip


def test_the_videos_of_several_folders_are_not_merged_by_their_names(tmp_path):
    def names(*predicted):
        return [row[0] for row in report.table(predicted).totals.rows]

    semi, final = (
        replace(found(tmp_path / match / "videos/1.mp4"), video="videos/1.mp4") for match in ("semi", "final")
    )
    assert names(semi) == ["videos/1.mp4"]
    assert names(semi, final) == ["semi/videos/1.mp4", "final/videos/1.mp4"]
    assert names(semi, found(tmp_path / "1.mp4")) == ["semi/videos/1.mp4", "1.mp4"]


def test_a_folder_that_takes_no_file_whatever_its_permissions_say_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", Mock(side_effect=PermissionError))
    with pytest.raises(InputError, match="may not be written to"):
        check_destination(tmp_path / "new" / "found.csv", report.FORMATS)


def test_asking_for_one_side_is_refused_rather_than_answered_for_both(video):
    with pytest.raises(InputError, match="finds the side by itself"):
        path_requests(RALLIES, video, {"side": "left"})


def test_ffmpeg_reads_a_subtitle_for_each_stroke_and_names_stay_text(video, tmp_path):
    report.export([found(video)], tmp_path / "match.vtt")
    with av.open(tmp_path / "match.vtt") as subtitles:
        cues = [
            (cue.pts / 1000, cue.duration / 1000, bytes(cue).decode())
            for cue in subtitles.demux()
            if cue.size
        ]
    assert [start <= time < start + length for time, (start, length, _) in zip(TIMES, cues, strict=True)] == [
        True
    ] * 5
    assert cues[1][:2] == (0.9, 0.6)
    assert cues[2][2] == "Rally 1, stroke 3: left player (53%)\n&lt;i&gt;Loop&lt;/i&gt; --&gt; &amp; more"


def test_mediaevals_xml_gives_the_times_back_once_a_person_vouches_for_it(video, tmp_path):
    shutil.copy(video, tmp_path / "7.mp4")
    report.export([found(video)], xml := tmp_path / "7.xml")
    with pytest.raises(InputError, match="seem to hold predictions"):
        rows_of(RALLIES, tmp_path)
    xml.write_text(xml.read_text().replace(PREDICTED, ""))
    assert rows_of(RALLIES, tmp_path)[0].values["strokes"] == [{"time": time} for time in TIMES]


def test_several_videos_get_a_subtitle_file_each_and_share_a_picture(video, tmp_path):
    predicted = [found(video), found("empty.mp4", [], None)]
    report.export(predicted, tmp_path / "all.vtt")
    assert (tmp_path / "all.vtt" / "empty.vtt").read_text() == "WEBVTT\n"
    report.export(predicted, tmp_path / "all.svg")
    assert "2 rallies, left 3, right 2" in ElementTree.parse(tmp_path / "all.svg").getroot().itertext()
    with pytest.raises(InputError, match="two share"):
        report.check_export([found("x/a.mp4"), found("y/a.mp4")], tmp_path / "other.vtt")


def played(page):
    """From when to when, once the video has stopped."""
    player, deadline = page.locator("video"), time.monotonic() + 120
    # Chromium counts the time before a late first frame as played.
    last = "({played}) => [played.start(played.length - 1), played.end(played.length - 1)]"
    while not player.evaluate("video => video.played.length && video.paused"):
        assert time.monotonic() < deadline
        page.wait_for_timeout(50)
    return player.evaluate(last)


@pytest.mark.parametrize(("origin", "damaged"), [(1, False), (0, True)])
def test_a_stroke_is_played_despite_a_late_start_or_a_bad_frame(browser, tmp_path, origin, damaged):
    with av.open(path := tmp_path / "cut.mp4", "w") as container:
        stream = container.add_stream("libx264", 25, {"g": "25", "bf": "0"}, width=64, height=36)
        frames = [av.VideoFrame.from_ndarray(np.zeros((36, 64, 3), np.uint8)) for _ in range(200)]
        for number, frame in enumerate(frames):
            frame.pts = 25 * origin + number
        packets = [packet for frame in (*frames, None) for packet in stream.encode(frame)]
        if damaged:
            packets[35].update(bytes(packets[35])[:5].ljust(packets[35].size, b"\xff"))
        container.mux(packets)
    report.export([found(path)], tmp_path / "match.html")
    with browser.new_page() as page:
        page.goto((tmp_path / "match.html").as_uri())
        if damaged:
            page.get_by_text("0:01.60").click()
            page.get_by_text("this part of it").wait_for()
        page.get_by_text("0:06.00").click()
        assert played(page)[0] == pytest.approx(origin + 5.3, abs=0.05)


@pytest.mark.parametrize(("width", "scheme"), [(390, "dark"), (1280, "light")])
def test_a_click_on_a_stroke_plays_it(browser, video, tmp_path, width, scheme):
    report.export([found(video), found(tmp_path / "moved.mp4")], tmp_path / "match.html")
    page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme)
    addresses, errors = [], []
    page.on("request", lambda request: addresses.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.goto((tmp_path / "match.html").as_uri())

    page.get_by_text("0:06.00").first.click()
    start, end = played(page)
    assert start == pytest.approx(5.3, abs=0.05) and end > 6.7
    assert ODD_NAME in page.inner_text("main") and LABELS[2] in page.inner_text("main")

    page.get_by_text("0:01.60").last.click()
    page.get_by_text("The video has moved").wait_for()
    page.screenshot(path=tmp_path / "page.png")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.set_input_files("input", video)
    assert played(page)[0] == pytest.approx(0.9, abs=0.05)

    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (int(re.search(r"\d+", background)[0]) < 128) is (scheme == "dark")
    assert all(address.startswith(("file:", "blob:")) for address in addresses) and not errors
    page.close()
