import csv

import pytest

from sidespin.data.expectations import broken_rules
from sidespin.interface.samples import Labelled
from sidespin.sports.skating import SKATING, ScoreLimits, labels
from sidespin_models.media.info import MediaInfo
from tests.components.sheets.folders import MemoryFolder


def broken(rows):
    rows, rules = [row | labels.derive(row) for row in rows], labels.rules(ScoreLimits())
    reasons = broken_rules(rows, rules)
    # Requests are held to the same rules without Great Expectations.
    assert set(reasons) == {i for i, row in enumerate(rows) if not all(rule.allows(row) for rule in rules)}
    return reasons


def test_exactly_the_faulty_fisv_totals_fail(realdata):
    with (realdata / "fisv" / "fs_dataset.csv").open() as file:
        numbers = [row[0] for row in csv.reader(file)][1:501]
    text = (realdata / "fisv" / "fs_dataset.csv").read_text().replace("number", "video", 1)
    rows = labels.read(MemoryFolder.of({"labels.csv": text}, numbers), labelled=True).rows
    assert [(row.values["video"], row.problem) for row in rows] == [(number, None) for number in numbers]
    failed = sorted(int(numbers[index]) for index in broken([row.values for row in rows]))
    assert failed == [19, 69, 90, 254, 257, 258, 300, 320, 423, 445, 452, 458, 472, 498]


def test_rules_name_what_is_wrong():
    cases = [
        ({"deductions": 1.0, "total": 54.0}, None),
        ({"deductions": -1.0, "total": 54.0}, None),
        ({"total": 53.0}, None),
        ({"deductions": 1.0, "total": 55.0}, "total is 55.00, but tes + pcs - deductions is 54.00"),
        ({"total": 56.0}, "total is 56.00"),
        ({"tes": 3012.0}, "tes is 3012"),
        ({"pcs": 0.0}, "pcs is 0"),
        ({"composition": 12.5}, "composition is 12.5"),
        ({"start": 90.0, "end": 30.0}, "end must be at least a second after start"),
    ]
    reasons = broken([{"tes": 30.0, "pcs": 25.0} | values for values, _ in cases])
    assert set(reasons) == {index for index, (_, reason) in enumerate(cases) if reason}
    assert all(reason.startswith(cases[index][1]) for index, reason in reasons.items())


@pytest.mark.parametrize(
    ("values", "media_info", "reason"),
    [
        ({"start": 5, "end": 60}, {"video": MediaInfo(seconds=59.6)}, None),
        ({"end": 70}, {"video": MediaInfo(seconds=60)}, "end is at 70 s"),
        ({"start": 60}, {"video": MediaInfo(seconds=60)}, "start is at 60 s"),
        ({}, {"video": MediaInfo(shape=(9, 15, 768)), "audio": MediaInfo(shape=(9, 768))}, None),
        ({}, {"video": MediaInfo(shape=(9, 8)), "audio": MediaInfo(shape=(5, 4))}, "the audio features"),
        ({}, {"video": MediaInfo(shape=(9, 8)), "audio": MediaInfo(shape=(12, 4))}, None),
        ({}, {"video": MediaInfo(shape=(1024,))}, "the features have shape [1024]"),
        ({"start": 5}, {"video": MediaInfo(shape=(9, 8))}, "start and end cut a video"),
    ],
)
def test_rows_must_fit_their_files(values, media_info, reason):
    found = labels.check_against_media(SKATING.cut(**values), media_info)
    assert found is None if reason is None else found.startswith(reason)


def test_kinds():
    kinds = [labels.kind({"video": MediaInfo(shape=shape)}) for shape in (None, (9, 1024), (9, 15, 768))]
    assert kinds == ["video", "features[1024]", "features[15x768]"]


def five(mark):
    return dict.fromkeys(
        ("skating_skills", "transitions", "performance", "composition", "interpretation"), mark
    )


def three(mark):
    return dict.fromkeys(("composition", "presentation", "skating_skills"), mark)


def routine(event, tes, pcs, **others):
    return (
        dict(zip(("discipline", "segment"), event.split(), strict=False)) | {"tes": tes, "pcs": pcs} | others
    )


def test_true_protocols_pass_from_beginners_to_records():
    rows = [
        routine("men free", 146.1, 99.9, factor=3.33, **three(10)),
        routine("men short", 67, 50.1, **three(10)),
        routine("women short", 52, 40, factor=0.8, **five(10)),
        routine("women free", 110, 80.1, **three(10)),
        routine("pairs free", 85, 76, **five(9.5)),
        routine("dance short", 56, 39.9, **three(10)),
        routine("dance free", 82, 55.5, factor=1.2, **five(9)),
        routine("women short", 30, 22.5, **three(7)),
        routine("women free", 0.8, 7.5, **three(1.5)),
        routine("women free", 20, 20, factor=1.6, skating_skills=4, performance=4),
        routine("women short", 4, 28, total=26.0),
        routine("women", 30, 25, total=54.5),
        routine("men", 30, 25, total=46.0),
        routine("men", 30, 25, deductions=0, bonus=2, total=57.0),
    ]
    assert broken(rows) == {}


def test_impossible_marks_are_named():
    cases = [
        (routine("women short", 139.5, 30), "tes is 139.5, beyond what can be scored in 'women short'"),
        (routine("women short", 50, 70.42), "pcs is 70.42, beyond"),
        (routine("dance", 130, 50), "tes is 130"),
        (routine("women short", 3.95, 35), "decimal point"),
        (routine("women short", 30, 25, factor=0.8, **five(9)), "the factor give 36.00"),
        (routine("women short", 30, 25, **five(9)), "components that average 9.00"),
        (routine("", 30, 60, **three(3)), "components that average 3.00"),
    ]
    reasons = broken([row for row, _ in cases])
    assert [words in reasons.get(index, "") for index, (_, words) in enumerate(cases)] == [True] * len(cases)


def test_routines_that_overlap_or_last_an_hour_are_named():
    cuts = [(0, 170), (165, 330), (400, 570), (460, 630), (700, 4480), (800, 970), (1000, None), (4900, None)]
    samples = [
        Labelled("cup", "a.mp4", f"line {line}", SKATING.cut(start=start, end=end), None, None)
        for line, (start, end) in enumerate(cuts)
    ]
    reasons = labels.review_files(samples, [{"video": MediaInfo(seconds=5060)}] * len(cuts))
    assert reasons.keys() == {2, 3, 4, 6}
    assert "line 3 by 110 s" in reasons[2] and "63 minutes" in reasons[4]


def test_fisv_is_read_as_it_is_distributed():
    lists = {"data/train_dataset.txt": "1 28.5 29 1\n", "data/test_dataset.txt": "2 30 31 0\r\n3 30\n"}
    files = ["c3d_feat/1.npy", "c3d_feat/2.npy", "c3d_feat/3.npy"]
    test, short, train = labels.read(MemoryFolder.of(lists, files), labelled=True).rows
    first = routine("women short", 28.5, 29, video=files[0], deductions=1, split="train")
    assert (train.values, train.problem, test.values["split"]) == (first, None, "test")
    assert "has 2 values" in short.problem

    sheet = {
        "data/fs_dataset.csv": "number,total,tes,pcs,ded,,,\n1,56.5,28.5,29,1,Skater 01,2015,NHK\n4,,,,,,,"
    }
    [row] = labels.read(MemoryFolder.of(lists | sheet, files), labelled=True).rows
    assert row.values == first | {"total": 56.5, "skater": "Skater 01"}


def test_fs1000_is_read_with_the_papers_picture_and_sound_features():
    folders = "Timesformer_output_feature_fs800", "ast_feature_fs1000", "c3d_feature", "vggish_feature"
    files = [f"{folder}/2019_a.npy" for folder in folders]
    folder = MemoryFolder.of({"val_fs800.txt": "2019_a 60 64 8 8 8 8 8 1.6\n"}, files)
    [row] = labels.read(folder, labelled=True).rows
    assert row.values == routine("", 60, 64, video=files[0], factor=1.6, split="test", **five(8))
    assert SKATING.files_of([row], files) == [{"video": files[0], "audio": files[1]}]
