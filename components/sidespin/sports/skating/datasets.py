"""Fis-V and FS1000 as their authors distribute them, with lists in place of a label sheet.

Fis-V: `train_dataset.txt` and `test_dataset.txt`, and `fs_dataset.csv`, which adds totals and skaters.
FS1000: `train_fs800.txt` and `val_fs800.txt`, with picture and sound features in folders of their own.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from sidespin.interface.columns import Column, Folder, Row, Sheet
from sidespin.sheets.grid import MAX_SHEET_BYTES, csv_lines, decode
from sidespin.sheets.paths import FileIndex
from sidespin.sheets.reader import read_values

LIST_NAME = re.compile(r"(train|val|test)_(dataset|fs800|fs1000)\.txt")
FISV_SHEET = "fs_dataset.csv"
FISV_EVENT = {"discipline": "women", "segment": "short"}
FISV_SHEET_COLUMNS = ("video", "total", "tes", "pcs", "deductions", "skater")
FISV_COLUMNS = ("video", "tes", "pcs", "deductions")
FS1000_COLUMNS = (
    "video", "tes", "pcs", "skating_skills", "transitions", "performance", "composition", "interpretation",
    "factor",
)  # fmt: skip
SOUND_FOLDERS = ("ast", "vggish", "audio")
PICTURE_FOLDERS = ("timesformer", "c3d")
"""Words in the names of the features' folders, the paper's choice first."""


def read_layout(folder: Folder, columns: Sequence[Column], labelled: bool) -> Sheet | None:
    """None if the folder is in neither layout."""
    listed = list(_listed(folder))
    splits = {given["video"]: given["split"] for _, given, _ in listed}
    sheet = [
        (where, given | ({"split": splits[given["video"]]} if given["video"] in splits else {}), None)
        for where, given in _fisv_sheet(folder)
    ]
    arrays = [file for file in folder.files if file.casefold().endswith(".npy")]
    sounds = _in_folders(arrays, SOUND_FOLDERS)
    others = [file for file in folder.files if _folder_words(file).isdisjoint(SOUND_FOLDERS)]
    pictures = FileIndex(_in_folders(arrays, PICTURE_FOLDERS) or others)
    sound_by_id = {PurePosixPath(file).stem: file for file in sounds}

    wanted, rows = [column for column in columns if labelled or column.role != "target"], []
    for where, given, problem in sheet or listed:
        row = read_values(where, given, wanted)
        try:
            video = pictures.resolve(given["video"])
        except ValueError as error:
            rows.append(replace(row, problem=f"{error}."))
            continue
        sound = sound_by_id.get(given["video"]) if video.casefold().endswith(".npy") else None
        rows.append(
            Row(
                where,
                row.values | {"video": video},
                problem or row.problem,
                {"audio": sound} if sound else {},
            )
        )
    return Sheet(rows) if rows else None


def _listed(folder: Folder) -> Iterator[tuple[str, dict[str, str], str | None]]:
    """Each line's place, values and problem. FS1000 publishes results on `val`, so that is its test set."""
    for file in folder.files:
        if not (name := LIST_NAME.fullmatch(PurePosixPath(file).name.casefold())):
            continue
        is_fisv, split = name[2] == "dataset", "train" if name[1] == "train" else "test"
        titles = FISV_COLUMNS if is_fisv else FS1000_COLUMNS
        for number, line in enumerate(decode(file, folder.read(file, MAX_SHEET_BYTES)).splitlines(), 1):
            if cells := line.split():
                given = (
                    dict(zip(titles, cells, strict=False))
                    | {"split": split}
                    | (FISV_EVENT if is_fisv else {})
                )
                problem = f"the line has {len(cells)} values. Give these {len(titles)}: {', '.join(titles)}."
                yield f"{file} line {number}", given, None if len(cells) == len(titles) else problem


def _fisv_sheet(folder: Folder) -> Iterator[tuple[str, dict[str, str]]]:
    """It ends in lines that hold only an id."""
    for file in folder.files:
        if PurePosixPath(file).name.casefold() == FISV_SHEET:
            lines = csv_lines(file, decode(file, folder.read(file, MAX_SHEET_BYTES)), ",", strict=True)
            for line in list(lines)[1:]:
                if any(line.cells[1:]):
                    given = {title: str(line.cell(index)) for index, title in enumerate(FISV_SHEET_COLUMNS)}
                    yield line.where, given | FISV_EVENT


def _in_folders(files: Sequence[str], words: Sequence[str]) -> list[str]:
    """The files below the folders that are named by the first of these words to name any."""
    found = ([file for file in files if word in _folder_words(file)] for word in words)
    return next(filter(None, found), [])


def _folder_words(file: str) -> set[str]:
    return set(re.split(r"[\W_]+", str(PurePosixPath(file).parent).casefold()))
