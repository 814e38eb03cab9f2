import csv

import pytest

from sidespin.data.expectations import broken_rules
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
        ({}, {"video": MediaInfo(shape=(9, 8)), "audio": MediaInfo(shape=(8, 4))}, "the audio features"),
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
