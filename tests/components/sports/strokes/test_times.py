import pytest

from sidespin.sports.strokes import labels
from sidespin_models.media.info import MediaInfo
from tests.components.sheets.folders import MemoryFolder


def placed(text, seconds=60):
    """Beside videos of 25 frames a second."""
    info = MediaInfo(seconds=seconds, frames=25 * seconds, clock=[(0, 0), (25 * seconds, seconds)])
    sheet = labels.read(MemoryFolder.of({"labels.csv": text}, ["a.mp4", "b.mp4"]), labelled=True)
    return labels.place(sheet, lambda videos: dict.fromkeys(videos, info))


def one_row(titles, cells, seconds=60):
    [row] = placed(f"video,label,{titles}\na.mp4,Forehand,{cells}", seconds).rows
    return row


@pytest.mark.parametrize(
    ("titles", "cells"),
    [
        ("begin,end", "50,75"),
        ("start,end", "50,75"),
        ("Start frame,End frame", "50,75"),
        ("begin,end,start time,end time", "50,75,7,8"),
        ("begin,end,time", "50,75,2024-03-02 18:30"),
        ("start,stop", "2,3"),
        ("begin,end", "0:02,0:03"),
        ("begin,end", "2.01,3"),
        ("start_time,end_time", "2,3"),
        ("start time,end", "2,3"),
        ("start (ms),end (ms)", "2000,3000"),
        ("Begin Time - hh:mm:ss.ms,Begin Time - ss.msec,Duration - ss.msec", "00:00:02.000,2.0,1.0"),
        ("Start time,Stop time,Start (s),Stop (s)", "2000-01-01T00:00:00,2000-01-01T00:00:00,2.000,3.000"),
        ("Start (s),Stop (s)", "2.51,2.51"),
        ("time", "2.51"),
        ("start,duration", "50,25"),
        ("start,duration", "2s,1 s"),
        ("contact", "0:02.51"),
        ("begin,end,contact", "50,75,early"),
        ("begin,end,start,duration", "50,75,serve,long"),
        ("start frame,duration", "50,25"),
        ("start frame,duration", "50,0:01"),
        ("start frame,duration (s)", "50,1"),
        ("start ms,duration", "2000,1000"),
        ("start time,duration (ms)", "2,1000"),
        ("begin,duration (s)", "0:02,1"),
    ],
)
def test_times_under_any_usual_title_become_frames(titles, cells):
    row = one_row(titles, cells)
    assert (row.values, row.problem) == (
        {"video": "a.mp4", "label": "Forehand", "begin": 50, "end": 75},
        None,
    )


@pytest.mark.parametrize(
    ("titles", "cells", "problem"),
    [
        ("start,end", "10,18", "could be seconds or frames"),
        ("contact", "40", "could be seconds or frames"),
        ("begin,end", "2,3", "suggests seconds"),
        ("start time,end time", "2000,3000", "the video lasts 60.0 s"),
        ("start time", "2", "give both"),
        ("start time,end time", "30,55", "would last 25 s"),
        ("start,end", "200,1100", "neither as seconds nor as frames"),
        ("frame", "1500", "has 1500 frames"),
        ("begin,duration (s)", "30,1", "start time for seconds, or start frame"),
        ("begin,duration", "300,1", "call the column duration (s)"),
        ("start ms,duration", "2000,1.5", "call the column duration (s)"),
        ("time,duration", "2,2.5", "but no start"),
        ("time,end time", "2,3", "but no start"),
        ("In,Out", "0:02,0:04", "not understood: In, Out"),
        ("time,In,Out", "3,0:02,0:04", "not understood: In, Out"),
        ("t0,t1", "2,3", "not understood: t0, t1"),
        ("start time,end time", "00:00:02:10,00:00:03:10", "not understood: start time, end time"),
    ],
)
def test_times_that_cannot_be_used_are_named(titles, cells, problem):
    assert problem in one_row(titles, cells).problem


def test_a_duration_in_seconds_is_not_added_to_frames():
    values = one_row("begin,duration (s)", "300,1").values
    assert (values["begin"], values["end"]) == (300, 325)


def test_unread_columns_refuse_a_row_only_if_they_may_place_it():
    assert "not understood" in one_row("In,Out", "0:02,0:04", seconds=6).problem
    assert one_row("length,match clock", "0:06,41:10", seconds=6).problem is None
    assert one_row("start", "serve").problem is None


@pytest.mark.parametrize(("delimiter", "mark"), ["\t.", ";.", ";,"])
def test_three_decimals_are_decimals_in_seconds_and_ambiguous_in_milliseconds(delimiter, mark):
    def row(titles):
        text = f"video|label|{titles}\na.mp4|Forehand|2{mark}000|3{mark}000"
        return placed(text.replace("|", delimiter)).rows[0]

    for titles in ("Start (s)|Stop (s)", "Begin Time - ss.msec|End Time - ss.msec"):
        assert row(titles).values == {"video": "a.mp4", "label": "Forehand", "begin": 50, "end": 75}
    assert "could be 2 or 2000" in row("Begin Time - msec|End Time - msec").problem


def test_a_boris_table_of_events_is_paired_and_finds_its_video_by_name():
    events = [(2, "Forehand", "START"), (2.4, "Backhand", "START"), (3, "Forehand", "STOP")]
    lines = [f"{time},D:/Videos/a.mp4,{label},{status}" for time, label, status in events]
    whole, unfinished = placed("\n".join(["Time,Media file path,Behavior,Status", *lines])).rows
    assert whole.values == {"video": "a.mp4", "label": "Forehand", "begin": 50, "end": 75}
    assert "STOP row" in unfinished.problem


@pytest.mark.parametrize(
    ("titles", "first", "second"),
    [("time", 0.4, 1.1), ("time", 312.4, "7:15"), ("start,end", "12:01,12:03", "13:01,13:03")],
)
def test_clips_that_are_cut_already_stay_whole(titles, first, second):
    sheet = placed(f"video,label,{titles}\na.mp4,Forehand,{first}\nb.mp4,Backhand,{second}", seconds=2)
    assert [(row.values.keys(), row.problem) for row in sheet.rows] == [({"video", "label"}, None)] * 2
