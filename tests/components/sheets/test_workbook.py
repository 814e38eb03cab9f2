import datetime
import io
import zipfile

import openpyxl
import pytest

from sidespin.sheets.reader import read_labels
from sidespin.sheets.workbook import MAX_UNPACKED_BYTES
from sidespin.sports.skating.labels import COLUMNS
from sidespin_models.errors import InputError
from tests.components.sheets.folders import MemoryFolder

HEADER = ["Video", "TES", "PCS"]


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def saved(book):
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def read(content):
    return read_labels(MemoryFolder.of({"labels.xlsx": content}, ["a.mp4", "b.mp4"]), COLUMNS, True).rows


def test_typed_cells_are_read_as_they_show():
    book = workbook(
        ["Results"],
        [],
        [*HEADER, "date", "start", "end", "skater", "segment"],
        [
            "a.mp4",
            1.234,
            "58,5",
            datetime.date(2024, 3, 2),
            datetime.time(12, 30),
            datetime.time(0, 15, 10),
            7,
            "SP",
        ],
        ["b.mp4", 2, 3, None, datetime.timedelta(seconds=65.5)],
    )
    book.active["E4"].number_format = "h:mm"
    book.active.merge_cells("H4:H5")
    book.create_sheet("Notes", 0).append(["Sent on Monday"])
    first, second = read(saved(book))
    assert first.where == "labels.xlsx row 4"
    assert first.values == {
        "video": "a.mp4", "tes": 1.234, "pcs": 58.5, "date": "2024-03-02",
        "start": 750, "end": 910, "skater": "7", "segment": "short",
    }  # fmt: skip
    assert second.values == {"video": "b.mp4", "tes": 2, "pcs": 3, "start": 65.5, "segment": "short"}


@pytest.mark.parametrize(
    ("cell", "problem"),
    [("=B2+C2", "no saved result"), ("#REF!", "error #REF!"), (datetime.date(2024, 10, 28), "not a number")],
)
def test_a_cell_without_a_usable_value_is_not_taken_for_empty(cell, problem):
    assert problem in read(saved(workbook([*HEADER, "total"], ["a.mp4", 1, 2, cell])))[0].problem


def test_a_formulas_saved_result_is_used():
    plain = zipfile.ZipFile(io.BytesIO(saved(workbook(HEADER, ["a.mp4", "=1+2", 2]))))
    calculated = io.BytesIO()
    with zipfile.ZipFile(calculated, "w") as dataset:
        for name in plain.namelist():
            content = plain.read(name)
            for empty in (b"<v />", b"<v/>", b"<v></v>"):
                content = content.replace(empty, b"<v>3</v>")
            dataset.writestr(name, content)
    assert read(calculated.getvalue())[0].values["tes"] == 3


def test_labels_on_two_worksheets_are_ambiguous_unless_one_is_hidden():
    book = workbook(HEADER, ["a.mp4", 1, 2])
    book.copy_worksheet(book.active).title = "Free"
    with pytest.raises(InputError, match=r"several worksheets \(Sheet, Free\)"):
        read(saved(book))
    book["Free"].sheet_state = "hidden"
    assert len(read(saved(book))) == 1


def test_a_workbook_that_unpacks_too_large_is_refused_unopened():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as dataset:
        dataset.writestr("xl/worksheets/sheet1.xml", bytes(MAX_UNPACKED_BYTES + 1))
    with pytest.raises(InputError, match="unpacks to more than 64 MB"):
        read(content.getvalue())


def test_a_renamed_csv_is_not_a_workbook():
    with pytest.raises(InputError, match="Save it as an Excel workbook"):
        read("video,tes,pcs")
