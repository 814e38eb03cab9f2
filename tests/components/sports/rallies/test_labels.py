import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidespin.sports.rallies import RALLIES, labels
from sidespin_models.errors import InputError
from sidespin_models.media.info import MediaInfo
from tests.components.sheets.folders import MemoryFolder

MINUTES = MediaInfo(seconds=120, frames=3000, clock=[(0, 0.0), (3000, 120.0)])
VIDEOS = ("game1.mp4", "game2.mp4", "interview.mp4")


def placed(files, videos=VIDEOS):
    sheet = labels.read(MemoryFolder.of(files, videos), labelled=True)
    return labels.place(sheet, lambda names: dict.fromkeys(names, MINUTES))


def times(files, **options):
    """Of each accepted video."""
    rows = placed({"labels.csv": files} if isinstance(files, str) else files, **options).rows
    targets = {row.values["video"]: RALLIES.values(row, "target") for row in rows if not row.problem}
    return {video: [one.time for one in RALLIES.targets(**each).strokes] for video, each in targets.items()}


def test_a_video_is_one_sample_with_all_its_strokes_in_order():
    sheet = (
        "video,time,side,label,player,date\n"
        "game1.mp4,1:02.5,R,,Ma,2024-03-02\ngame2.mp4,4.2,far,,,\nGAME1.mp4,3.25,left,Serve,Boll,\n"
        "game1.mp4,9.5,left,Negative,,\ninterview.mp4,,,,,\n"
    )
    first, second, empty = placed({"labels.csv": sheet}).rows
    assert RALLIES.values(first, "target") == {
        "strokes": [
            {"time": 3.25, "side": "left", "label": "Serve", "player": "Boll"},
            {"time": 62.5, "side": "right", "player": "Ma"},
        ],
        "seconds": 120,
    }
    assert RALLIES.values(first, "detail") == {"player": "Boll and Ma", "date": "2024-03-02"}
    assert (first.where, second.where, empty.values["strokes"]) == (
        "labels.csv line 2",
        "labels.csv line 3",
        [],
    )


@pytest.mark.parametrize(
    "sheet",
    [
        "video,frame\ngame1.mp4,30\ngame1.mp4,55",
        "file,Time (ms)\ngame1,1200\ngame1,2200",
        "Video;Time (s)\ngame1.mp4;1,2\ngame1.mp4;2,2",
        "video,timestamp\ngame1.mp4,00:00:01.200\ngame1.mp4,0:02.2",
    ],
)
def test_every_unit_gives_the_same_times(sheet):
    assert times(sheet) == {"game1.mp4": [1.2, 2.2]}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("game1.mp4,soon,left", "is not a time"),
        ("game1.mp4,,left", "time is empty"),
        ("game1.mp4,,", "time is empty"),
        ("game1.mp4,2.5,middle", "is not one of"),
        ("game1.mp4,-2.5,left", "count from 0"),
        ("game1.mp4,250.5,left", "lasts 120.0 s"),
        ("game1.mp4,1.52,left", "too close"),
        ("gaem1.mp4,2.5,left", "may hold a stroke of this one"),
        (",2.5,left", "may hold a stroke of this one"),
    ],
)
def test_a_bad_row_costs_its_whole_video_and_no_other(row, message):
    sheet = f"video,time,side\ngame1.mp4,1.5,left\n{row}\ngame1.mp4,3.5,left\ngame2.mp4,1.5,left\n"
    assert times(sheet) == {"game2.mp4": [1.5]}
    assert message in placed({"labels.csv": sheet}).rows[0].problem


@given(st.permutations(range(6)), st.sets(st.integers(0, 2), min_size=1))
def test_no_video_is_accepted_without_a_stroke_whose_video_is_mistyped(order, slips):
    rows = [[("semifinal.mp4", "doubles.mp4")[number // 3], f"{number}.5"] for number in range(6)]
    for slip in slips:
        rows[slip][0] = "semifnal.mp4"
    sheet = "\n".join(["video,time", *(",".join(rows[number]) for number in order)])
    assert "semifinal.mp4" not in times(sheet, videos=["semifinal.mp4", "doubles.mp4"])


def test_a_missing_video_costs_no_other():
    sheet = "video,time\ngame1.mp4,5.5\ngame3.mp4,1.5\ngame3.mp4,2.5\ngame2.mp4,1.5\nwarm-up.mp4,7.5\n"
    assert times(sheet) == {"game1.mp4": [5.5], "game2.mp4": [1.5]}


def test_frames_under_the_title_time_are_named_as_such():
    sheet = placed({"labels.csv": "video,time\n" + "".join(f"game1.mp4,{30 * n}\n" for n in range(9))})
    assert "call the column frame" in sheet.rows[0].problem and "whole number" in sheet.warnings[0]


def test_a_sheet_without_times_does_not_pass_for_footage_without_play():
    with pytest.raises(InputError, match=r"no column 'time'.*begin, end"):
        times("video,begin,end,label\ngame1.mp4,30,55,Serve\n")
    assert times("video,time\ninterview.mp4,\n") == {"interview.mp4": []}


def test_one_video_cannot_be_in_two_splits():
    assert times("video,time,split\ngame1.mp4,1.5,train\ngame1.mp4,2.5,test\n") == {}


def test_mediaevals_detection_task_is_read_with_each_contact_in_the_middle():
    actions = '<video><action begin="20" end="40"/><action begin="45" end="66"/></video>'
    files = {
        "detectionTask/train/1.xml": actions,
        "detectionTask/test/2.xml": "<video></video>",
        "classificationTask/train/1.xml": actions,
    }
    videos = ["detectionTask/videos/1.mp4", "detectionTask/videos/2.mp4", "classificationTask/videos/1.mp4"]
    assert times(files, videos=videos) == {"detectionTask/videos/1.mp4": [1.2, 2.22]}
    assert placed(files, videos).rows[0].values["split"] == "train"
    unlabelled = labels.read(MemoryFolder.of(files, videos), labelled=False)
    assert [row.values for row in unlabelled.rows] == [{"video": video} for video in videos[:2]]


def test_the_real_sheets_are_read_whole(realdata):
    sheets = [
        labels.read(MemoryFolder.listing(path), labelled=True) for path in (realdata / "rallies").iterdir()
    ]
    rows = [row for sheet in sheets for row in sheet.rows if not row.problem]
    assert (len(rows), sum(len(row.values["strokes"]) for row in rows)) == (98, 391)
    assert not any(sheet.warnings for sheet in sheets)
