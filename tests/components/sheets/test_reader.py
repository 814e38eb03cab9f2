import csv
import datetime
import io
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidespin.interface.panels import Table, write_csv
from sidespin.sheets.grid import MAX_ROWS, MAX_SHEET_BYTES
from sidespin.sheets.paths import MISSING_FILE
from sidespin.sheets.reader import read_labels
from sidespin.sports.skating.labels import COLUMNS
from sidespin_models.errors import InputError
from tests.components.sheets.folders import MemoryFolder

CLEAN = """video,skater,date,discipline,segment,tes,pcs
a.mp4,Žofie 01,2024-03-21,women,free,61.25,58.5
b.mp4,選手 02,2024-03-02,women,free,48,50.07
"""
SHARED = {"discipline": "women", "segment": "free"}
EXPECTED = [
    {"video": "a.mp4", "skater": "Žofie 01", "date": "2024-03-21", "tes": 61.25, "pcs": 58.5} | SHARED,
    {"video": "b.mp4", "skater": "選手 02", "date": "2024-03-02", "tes": 48, "pcs": 50.07} | SHARED,
]
SAVED_OTHERWISE = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "padded": CLEAN.replace(",", " , "),
    "german": "sep=;\n" + CLEAN.replace(",", ";").replace(".", ",").replace(",mp4", ".mp4"),
    "title": 'Results; final,,\n"Tallinn, 2024"\n\n' + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n,,,,,,\n\n"),
    "ids": CLEAN + "526,,,,,,\n527\n",
    "sums": CLEAN + "Total,,,,,109.25,108.57\n",
    "repeated header": CLEAN.replace("b.mp4", CLEAN.splitlines()[0] + "\nb.mp4"),
    "sorted with its header": "\n".join(CLEAN.splitlines()[i] for i in (1, 0, 2)),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "day first": CLEAN.replace("2024-03-21", "21/03/2024").replace("2024-03-02", "02/03/2024"),
    "month first": CLEAN.replace("2024-03-21", "3/21/24").replace("2024-03-02", "3/2/24"),
    "ids for files": CLEAN.replace(".mp4", "").replace("video,", "id,"),
    "legend": CLEAN + "\nLegend\nTSS,Total Segment Score\n#,Starting number 1\nLast update,02.03.2024\n",
    "legend without a heading": CLEAN + "TES,Technical Element Score\n,Q,Qualified\n",
    "elements below a skater": CLEAN.replace("b.mp4", "#,Executed Elements,,,,GOE\n1,3A,,,,8,1.6\nb.mp4"),
    "withdrawn": CLEAN + ",Skater 03,,women,free,WD,\n",
    "withdrawn with marks of 0": CLEAN + ",Skater 03,,women,free,0.00,0.00\n",
    "signs below the header": CLEAN.replace("pcs\n", "pcs\n,,,,,+,+\n"),
    "header in two rows": ",,,,,Total Element,Total Program\n"
    + CLEAN.replace("tes,pcs", "Score,Component Score"),
    "levels": CLEAN.replace("women", "Advanced Novice Girls", 1).replace("women", "Senior Women"),
    "title as the segment": CLEAN.replace("discipline,", "").replace(
        "women,free", "JUNIOR LADIES FREE SKATING"
    ),
    "title as the program": CLEAN.replace("discipline,segment", "program").replace(
        "women,free", "Women - Free"
    ),
    "title as the category": CLEAN.replace("discipline,segment", "category").replace(
        "women,free", "Women FS"
    ),
    "music as the program": CLEAN.replace("pcs\n", "pcs,program\n").replace("58.5", "58.5,Carmen"),
    "two titles of a mark": CLEAN.replace("pcs\n", "pcs,Component Score\n").replace(",50.07", ",,50.07"),
    "isu": CLEAN.replace("tes,pcs", "Total Element Score, Total Program Component Score (factored)")
    .replace("video,skater", "VIDEO ,Name")
    .replace("women,free", "Ladies,Free Skating"),
}


def read(text, videos=("a.mp4", "b.mp4"), labelled=True):
    return read_labels(MemoryFolder.of({"Labels.CSV": text}, videos), COLUMNS, labelled)


def read_cell(column, cell, delimiter=";"):
    text = delimiter.join(["video", "tes", "pcs", column]) + "\n" + delimiter.join(["a.mp4", "1", "2", cell])
    return read(text).rows[0]


@pytest.mark.parametrize("text", SAVED_OTHERWISE.values(), ids=SAVED_OTHERWISE)
def test_sheets_saved_otherwise_give_the_clean_result(text):
    rows = read(text).rows
    assert [(row.values, row.problem) for row in rows] == [(values, None) for values in EXPECTED]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        ("video,tes,pcs,skater\na.mp4,1,2,Zoë".encode("cp1252"), "CSV UTF-8"),
        ("", "is empty"),
        ("video,tes,pcs\n", "no labels"),
        ("video,tes,pcss\na.mp4,1,2", "If 'pcss' is meant"),
        ("video,tes,pcs,TES\na.mp4,1,2,3", "both mean tes"),
        ("video,tes,pcs\na.mp4,1,2\nvideo,pcs,tes\nb.mp4,2,1", "line 3 is a second header"),
        ('video,tes,pcs\n"a.mp4,1,2\nb.mp4,1,2', "line 2 .* quotation mark"),
        ("video,tes,pcs,date\na.mp4,1,2,01/02/2024", "line 2: .* 2 January 2024 or 1 February 2024"),
        ("video,tes,pcs,date\na.mp4,1,2,17/10/28", "ambiguous"),
        ("video,tes,pcs\n" + "\n" * (MAX_ROWS + 1), "more than 50,000 rows"),
        (b" " * (MAX_SHEET_BYTES + 1), "larger than"),
    ],
    ids=lambda value: "" if len(value) > 50 else None,
)
def test_a_bad_sheet_is_refused_with_its_cause(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_there_must_be_exactly_one_sheet():
    with pytest.raises(InputError, match=r"both labels\.csv and labels\.xlsx"):
        read_labels(MemoryFolder.of({"labels.csv": CLEAN, "labels.xlsx": ""}), COLUMNS, True)
    with pytest.raises(InputError, match=r"If scores\.xls holds the labels"):
        read_labels(MemoryFolder.of({"scores.xls": ""}), COLUMNS, True)


@pytest.mark.parametrize(
    ("column", "cell", "value"),
    [
        ("start", "1:05", 65),
        ("start", "1.250", 1.25),
        ("start", "14,125", 14.125),
        ("bonus", "yes", None),
        ("start", "75:00,5", 4500.5),
        ("start", "1:02:03", 3723),
        ("start", "1 234,5", 1234.5),
        ("deductions", "\N{MINUS SIGN}1,00", -1),
        ("deductions", "(1,00)", -1),
        ("deductions", "n/a", None),
        ("skater", "Na", "Na"),
        ("date", "02.03.2024", "2024-03-02"),
        ("date", "Saturday, March 2nd, 2024", "2024-03-02"),
        ("date", "2-Mar-24", "2024-03-02"),
        ("date", "2024年3月2日", "2024-03-02"),
        ("date", "2024-03-02T18:30:00+01:00", "2024-03-02"),
        ("date", "20240302", "2024-03-02"),
    ],
)
def test_spellings_of_a_cell(column, cell, value):
    row = read_cell(column, cell)
    assert (row.values.get(column), row.problem) == (value, None)


@pytest.mark.parametrize(
    ("column", "cell", "problem"),
    [
        ("total", "1.234", "could be 1.234 or 1234"),
        ("start", "1:75", "not a time"),
        ("total", "inf", "not a number"),
        ("total", "1e999", "not a number"),
        ("total", "12,34,5", "not a number"),
        ("date", "2024-02-30", "not a date"),
        ("date", "45353", "not a date"),
        ("segment", "gala", "not one of short, free"),
        ("total", "3;5", "5 cells and the header 4"),
    ],
)
def test_a_bad_cell_is_its_rows_problem(column, cell, problem):
    assert problem in read_cell(column, cell).problem


def test_a_shifted_row_is_caught_even_if_its_last_cell_was_empty():
    assert "5 cells" in read("video,tes,pcs,skater\na.mp4,30.5,20,\nb.mp4,32,14,24,").rows[1].problem
    assert not read("video,tes,pcs\na.mp4,30.5,20,\nb.mp4,32,24,").rows[1].problem


def test_the_sheets_other_numbers_settle_the_decimal_mark():
    assert read("video;tes;pcs;start\na.mp4;1,5;2;1.234").rows[0].values["start"] == 1234
    assert read("video;tes;pcs;start\na.mp4;1.5;2;1.234").rows[0].values["start"] == 1.234


def test_a_video_without_scores_is_a_problem_only_for_training():
    assert "tes is empty" in read("video,tes,pcs\na.mp4").rows[0].problem
    rows = read("video,tes\na.mp4,soon\nc.mp4,", labelled=False).rows
    assert (rows[0].values, rows[0].problem) == ({"video": "a.mp4"}, None)
    assert rows[1].problem.startswith(MISSING_FILE)


def test_what_goes_unread_is_told():
    unused, skipped = read("video,tes,pcs,start (ms)\na.mp4,1,2,3\n7,,,\n8,,,").warnings
    assert "start (ms)" in unused
    assert "line 3 and 1 more" in skipped


@pytest.mark.parametrize("typed", ["day 1\\zoë.mp4", "./Day 1/Zoë.MP4"])
def test_a_path_resolves_to_the_folders_own_entry(typed):
    stored = unicodedata.normalize("NFD", "Day 1/Zoë.MP4")
    row = read(f"video,tes,pcs\n{typed},1,2", [stored]).rows[0]
    assert (row.values["video"], row.problem) == (stored, None)


@pytest.mark.parametrize(
    "typed", ["../a.mp4", "/a.mp4", "C:\\a.mp4", "\\\\host\\share\\a.mp4", "x/../../a.mp4"]
)
def test_a_path_outside_the_folder_is_refused(typed):
    assert "outside the competition's folder" in read(f"video,tes,pcs\n{typed},1,2").rows[0].problem


def test_missing_and_ambiguous_files():
    missing, ambiguous, exact = read(
        "tes,pcs,video\nx,2,routine.mov\n1,2,A.MP4\n1,2,A.mp4", ["a.mp4", "A.mp4", "videos/routine.mp4"]
    ).rows
    assert missing.problem.startswith(MISSING_FILE)
    assert "videos/routine.mp4" in missing.problem
    assert "could be A.mp4 or a.mp4" in ambiguous.problem
    assert exact.problem is None


@given(
    hundredths=st.integers(-99_999, 99_999),
    day=st.dates(datetime.date(1970, 1, 1), datetime.date(2060, 1, 1)),
    spelling=st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%y-%m-%d", "%m/%d/%y", "%d %b %Y"]),
    mark=st.sampled_from(".,"),
    delimiter=st.sampled_from(",;\t"),
)
def test_a_value_is_read_right_or_called_ambiguous(hundredths, day, spelling, mark, delimiter):
    text = io.StringIO()
    cells = ["a.mp4", f"{hundredths / 100:.2f}".replace(".", mark), "1", day.strftime(spelling)]
    csv.writer(text, delimiter=delimiter).writerows([["video", "tes", "pcs", "date"], cells])
    try:
        values = read(text.getvalue()).rows[0].values
    except InputError as error:
        assert f"{day.day} {day:%B %Y}" in str(error)
    else:
        assert (values["tes"], values["date"]) == (hundredths / 100, day.isoformat())


@given(st.text(st.sampled_from('a.mp4,;"\n\r 019:/-e²٣')))
def test_any_text_gives_rows_or_a_message(body):
    try:
        rows = read("video,tes,pcs,date,start\n" + body).rows
    except InputError as error:
        assert "Labels.CSV" in str(error)
    else:
        assert all(row.problem or {"video", "tes", "pcs"} <= row.values.keys() for row in rows)


def test_exported_names_stay_text(tmp_path):
    write_csv(
        Table(["skater", "tes"], [["=1+1", -1.5], [" @SUM(A1)", None], ["Žofie", 2]]), tmp_path / "t.csv"
    )
    with (tmp_path / "t.csv").open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file))[1:] == [["'=1+1", "-1.5"], ["' @SUM(A1)", ""], ["Žofie", "2"]]


@pytest.mark.parametrize("title", ["Basic Novice A", "Synchronized Skating", "Adult Gold Men and Women"])
def test_a_true_category_of_no_single_discipline_leaves_it_open(title):
    row = read_cell("category", title)
    assert (row.values.keys(), row.problem) == ({"video", "tes", "pcs"}, None)


def test_a_segments_title_may_name_none_but_not_two():
    assert read_cell("segment", "Pattern Dance 1").values["discipline"] == "dance"
    assert "not one of" in read_cell("segment", "Short Program and Free Skating").problem


def test_an_id_names_the_one_video_or_array_with_that_stem():
    files = ["1.json", "c3d/1.audio.npy", "c3d/1.npy", "2.mp4", "2.npy"]
    one, two = read("video,tes,pcs\n1,1,2\n2,1,2", files).rows
    assert (one.values["video"], one.problem) == ("c3d/1.npy", None)
    assert "could be 2.mp4 or 2.npy" in two.problem
