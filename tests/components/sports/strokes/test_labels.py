import datetime

import pytest

from sidespin.data.expectations import broken_rules
from sidespin.interface.samples import Sample
from sidespin.sheets.mediaeval import ClipEntry, write_clips
from sidespin.sheets.paths import MISSING_FILE
from sidespin.sports.strokes import STROKES, LabelSet, labels
from sidespin_models.errors import InputError
from sidespin_models.media.info import MediaInfo
from tests.components.sheets.folders import MemoryFolder

ACTIONS = '<video><action begin="4" end="9" move="{}"/></video>'


def read(texts, videos, labelled=True):
    return labels.read(MemoryFolder.of(texts, videos), labelled)


def values(sheet):
    assert not any(row.problem for row in sheet.rows)
    return [row.values for row in sheet.rows]


def test_a_sheet_with_ranges_and_unlabelled_rows():
    sheet = read(
        {"labels.csv": "video,label,begin,end,side\na.mp4,FOREHAND,4,9.0,L\na.mp4,unknown"}, ["a.mp4"]
    )
    assert values(sheet) == [{"video": "a.mp4", "label": "Forehand", "begin": 4, "end": 9, "side": "left"}]
    assert sheet.warnings == ["Unlabelled clips skipped: 1."]


def test_the_2021_layout():
    texts = {
        "classificationTask/valid/1.xml": ACTIONS.format("serve forehand loop"),
        "classificationTask/test/2.xml": ACTIONS.format("Unknown"),
        "detectionTask/train/1.xml": ACTIONS.format("Serve Forehand Loop"),
        "videos/1M01.xml": "<NonRealTimeMeta/>",
    }
    videos = ["videos/1.MP4", "videos/2.mp4", "videos/3.mp4"]
    first = {"video": "videos/1.MP4", "begin": 4, "end": 9, "split": "validation"}
    assert values(read(texts, videos)) == [first | {"label": "Serve Forehand Loop"}]
    assert values(read(texts, videos, labelled=False)) == [
        first | {"video": videos[1], "split": "test"},
        first,
    ]
    assert read(texts, []).rows[0].problem.startswith(MISSING_FILE)


def test_the_2022_layout():
    videos = [
        "test/Unknown/3.mp4",
        "test/4.mp4",
        "train/Negative/1.mp4",
        "validation/Serve Backhand Loop/2.mp4",
    ]
    expected = [
        {"video": videos[2], "label": "Negative", "split": "train"},
        {"video": videos[3], "label": "Serve Backhand Loop", "split": "validation"},
    ]
    assert values(read({}, videos)) == expected
    listed = {"test.xml": '<videos><video name="3.mp4" class="Negative"/></videos>'}
    assert values(read(listed, videos)) == [
        {"video": videos[0], "label": "Negative", "split": "test"},
        *expected,
    ]
    assert len(read({}, videos, labelled=False).rows) == 4


def test_a_clip_whose_folder_and_listing_disagree_is_a_problem():
    listed = {"labels.xml": '<videos><video name="1.mp4" class="Backhand"/></videos>'}
    assert "folder of 'Forehand'" in read(listed, ["Forehand/1.mp4"]).rows[0].problem


@pytest.mark.parametrize("videos", [["day 1/a.mp4", "day 2/b.mp4"], ["train/videos/a.mp4"], ["a.mp4"]])
def test_folders_beside_a_forgotten_sheet_are_not_classes(videos):
    with pytest.raises(InputError, match=r"no labels\.csv"):
        read({}, videos)


def test_a_range_needs_both_ends_in_order():
    rows = [{"begin": 0, "end": 1}, {}, {"end": 5}, {"begin": 5, "end": 5}, {"begin": -1, "end": 5}]
    assert set(broken_rules([row | labels.derive(row) for row in rows], labels.rules(LabelSet()))) == {
        2,
        3,
        4,
    }


def test_rows_must_fit_their_files():
    video = {"video": MediaInfo(frames=30)}
    assert (
        labels.check_against_media(
            STROKES.cut(begin=0, end=30), video | {"pose": MediaInfo(shape=(30, 17, 3))}
        )
        is None
    )
    assert "has 30 frames" in labels.check_against_media(STROKES.cut(begin=0, end=31), video)
    assert "[30, 17, 3]" in labels.check_against_media(
        STROKES.cut(), video | {"pose": MediaInfo(shape=(30, 33, 3))}
    )
    assert "not a video" in labels.check_against_media(STROKES.cut(), {"video": MediaInfo(shape=(30, 17, 3))})


def test_review_names_the_nearest_label():
    blank = {"competition": "", "video": "", "where": "", "content": "", "kind": "video"}
    samples = [
        Sample(**blank, date=datetime.date.min, files={}, cut={}, details={}, targets={"label": label})
        for label in ("Forehand", "Forhand", "Backhand")
    ]
    [(index, reason)] = labels.review(map(STROKES.parse, samples), LabelSet()).items()
    assert (index, "the nearest is 'Forehand'" in reason) == (1, True)


@pytest.mark.parametrize(
    "cell", ['"[{""timelinelabels"": [""Forehand""]}]"', '"{""choices"": [""A"", ""B""]}"']
)
def test_json_is_no_class(cell):
    assert "JSON" in read({"labels.csv": f"video,label\na.mp4,{cell}"}, ["a.mp4"]).rows[0].problem


def test_class_folders_hold_every_container_and_other_files_are_named():
    videos = [f"Forehand/a.{suffix}" for suffix in ("asf", "dv", "flv", "m2ts", "mxf", "ogv", "ts", "wmv")]
    sheet = read({}, [*videos, "Forehand/a.pose.npy", "Forehand/b.gif"])
    assert [row["video"] for row in values(sheet)] == videos
    assert "(Forehand/b.gif) are passed over" in sheet.warnings[0]


LISTING = '<videos><video name="9.mp4" class="{}"/></videos>'
CLIPS = ["test/9.mp4", "train/Backhand/1.mp4"]


@pytest.mark.parametrize(
    "file",
    [
        "team/classificationTask/Run1/test.xml",
        "run.xml",
        "my_predictions.xml",
        "teamA_testRun1.xml",
        "team/test.xml",
    ],
)
def test_a_submission_is_not_taken_for_labels(file):
    sheet = read({file: LISTING.format("Forehand")}, CLIPS)
    assert [row["video"] for row in values(sheet)] == CLIPS[1:]
    assert file in sheet.warnings[0]


@pytest.mark.parametrize(
    ("file", "clip"),
    [("test_labels.xml", "test/9.mp4"), ("xml/test.xml", "test/9.mp4"), ("cup.xml", "9.mp4")],
)
def test_a_sets_own_listing_gives_its_labels(file, clip):
    assert values(read({file: LISTING.format("Forehand")}, [clip]))[0]["label"] == "Forehand"


def test_our_own_predictions_are_not_taken_for_labels_whatever_their_name(tmp_path):
    write_clips([ClipEntry("9.mp4", "Forehand")], tmp_path / "test.xml")
    assert len(read({"test.xml": (tmp_path / "test.xml").read_text()}, CLIPS).rows) == 1


def test_xml_files_that_disagree_label_nothing():
    listings = {"test.xml": LISTING.format("Unknown"), "labels/test.xml": LISTING.format("Forehand")}
    assert "the XML files disagree" in read(listings, CLIPS).rows[0].problem
