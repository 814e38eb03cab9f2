"""Checks one competition by itself: its sheet, its rules and its files."""

import datetime
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

from pydantic import Field

from sidespin.data.dvc import object_key
from sidespin.data.versions import Snapshot
from sidespin.hashing import digest
from sidespin.interface.columns import Row
from sidespin.interface.samples import Quarantined, Sample, grouped
from sidespin.interface.sport import Sport
from sidespin.sheets.paths import MISSING_FILE
from sidespin.sheets.reader import read_values
from sidespin.storage.base import Store
from sidespin.storage.keys import inspection_key, validation_key
from sidespin.storage.records import Record
from sidespin.storage.sources import StoredFolder
from sidespin_models.errors import InputError
from sidespin_models.media.info import MediaInfo
from sidespin_models.recipe import Section

UNDATED = datetime.date.min
_FILES_AT_ONCE = 16
_EARLIEST_YEAR = 1910


class Inspection(Record, folder="data/inspections", rebuildable=True):
    """Kept by content, so that a corrected sheet opens no video again."""

    media_info: MediaInfo = Field(alias="facts")


class Validation(Record, folder="data/validations", rebuildable=True):
    samples: list[Sample] = []
    """Dated UNDATED if the sheet has no date."""
    quarantined: list[Quarantined] = []
    warnings: list[str] = []
    unreadable: str | None = None
    """Why the sheet could not be read at all."""
    lacks_files: bool = False
    """Whether files are missing or cut short, as they are during an upload."""
    media_info: dict[str, MediaInfo] = {}
    """By MD5, without the clocks."""


def validated(store: Store, sport: Sport, settings: Section, snapshot: str) -> Validation:
    name = validation_key(snapshot, settings, sport.labels.REVISION)
    if found := Validation.find(store, name):
        return found
    return _validate(store, sport, settings, Snapshot.load(store, snapshot)).commit(store, name)


def forget_file_faults(store: Store, sport: Sport, settings: Section, snapshot: str) -> None:
    """Have unreadable files inspected again, as a busy machine may have been to blame."""
    name = validation_key(snapshot, settings, sport.labels.REVISION)
    if (found := Validation.find(store, name)) and found.lacks_files:
        store.delete(Validation.key(name))


def _validate(store: Store, sport: Sport, settings: Section, snapshot: Snapshot) -> Validation:
    from sidespin.data.expectations import broken_rules

    labels = sport.labels
    keys = {path: object_key(file.md5) for path, file in snapshot.files.items()}
    folder = StoredFolder(snapshot.competition, store, keys, {p: f.size for p, f in snapshot.files.items()})
    try:
        sheet = labels.read(folder, labelled=True)
    except InputError as error:
        return Validation(unreadable=str(error), lacks_files=True)

    readable = [row for row in sheet.rows if not row.problem]
    media_info = _inspect(
        store, snapshot, {f for roles in sport.files_of(readable, keys) for f in roles.values()}
    )
    sheet = labels.place(sheet, lambda _: media_info)
    quarantined = [_quarantined(snapshot, row, row.problem) for row in sheet.rows if row.problem]
    rows = [replace(row, values=snapshot.defaults | row.values) for row in sheet.rows if not row.problem]
    broken = broken_rules([row.values | labels.derive(row.values) for row in rows], labels.rules(settings))
    broken = _sharing_a_video(sport, rows, sheet.unused) | broken
    date = _median_date(rows)

    samples, shapes = [], {}
    for index, (row, roles) in enumerate(zip(rows, sport.files_of(rows, keys), strict=True)):
        cut, by_role = sport.values(row, "cut"), {role: media_info[file] for role, file in roles.items()}
        faults = (f"{roles[role]}: {found.problem}" for role, found in by_role.items() if found.problem)
        problem = broken.get(index) or next(faults, None)
        if reason := problem or labels.check_against_media(sport.cut(**cut), by_role):
            quarantined.append(_quarantined(snapshot, row, reason))
            continue
        hashes = {role: snapshot.files[file].md5 for role, file in roles.items()}
        samples.append(
            Sample(
                competition=snapshot.competition,
                date=date,
                video=row.values["video"],
                where=row.where,
                content=digest(hashes["video"], cut),
                files=hashes,
                kind=labels.kind(by_role),
                cut=cut,
                targets=sport.values(row, "target"),
                details=sport.values(row, "detail"),
                reading=max(found.reading for found in by_role.values()),
                short_side=min(by_role["video"].size or (), default=None),
            )
        )
        if shape := by_role["video"].shape:
            shapes[row.values["video"]] = shape
    missing = any(row.reason.startswith(MISSING_FILE) for row in quarantined)
    return Validation(
        samples=samples,
        quarantined=quarantined,
        warnings=[f"{snapshot.competition}: {text}" for text in (*sheet.warnings, *_unlike_shapes(shapes))],
        lacks_files=missing or any(found.problem for found in media_info.values()),
        media_info={
            snapshot.files[file].md5: found.model_copy(update={"clock": []})
            for file, found in media_info.items()
            if not found.problem
        },
    )


def read_defaults(sport: Sport, given: Mapping[str, str]) -> dict[str, str]:
    """Details for the rows that lack them, read as a sheet's cells are."""
    columns = [column for column in sport.labels.COLUMNS if column.role == "detail"]
    if unknown := sorted(given.keys() - {column.name for column in columns}):
        raise InputError(f"A {sport.noun} has no {unknown[0]}. Leave that option out.")
    row = read_values("The options", given, columns)
    if problem := row.problem or ("date" in row.values and date_problem(row.values["date"])):
        raise InputError(f"{row.where}: {problem}")
    return row.values


def date_problem(date: str) -> str | None:
    """Why nothing can have been filmed on this day, if it cannot."""
    day = datetime.date.fromisoformat(date)
    if day > datetime.date.today() + datetime.timedelta(days=1):  # Elsewhere it is tomorrow already.
        return f"date is {day}, which is in the future. Correct it."
    if day.year < _EARLIEST_YEAR or day == datetime.date(1970, 1, 1):
        return f"date is {day}, which programs write for an empty date. Correct it, or empty the cell."
    return None


def _median_date(rows: Sequence[Row]) -> datetime.date:
    """One mistyped year moves no competition."""
    dates = [row.values["date"] for row in rows if "date" in row.values]
    possible = [date for date in dates if not date_problem(date)] or dates
    return datetime.date.fromisoformat(statistics.median_low(possible)) if possible else UNDATED


def _sharing_a_video(sport: Sport, rows: Sequence[Row], unused: Sequence[str]) -> dict[int, str]:
    """Reasons, by index, against rows that name one video and not their own parts of it."""
    whole = [index for index, row in enumerate(rows) if row.values.keys().isdisjoint(sport.span)]
    hint = f" These columns were not read: {', '.join(unused)}." if unused else ""
    reasons: dict[int, str] = {}
    for (video, _), indices in grouped(
        whole, lambda index: (rows[index].values["video"], digest(sport.values(rows[index], "cut")))
    ).items():
        if len(indices) > 1:
            agree = len({digest(sport.values(rows[index], "target")) for index in indices}) == 1
            reason = (
                f"{len(indices)} rows name {video}, and none says where in it the {sport.noun} lies. Give "
                f"their times in columns called start time and end time, or keep one row.{hint}"
            )
            reasons |= dict.fromkeys(indices[1:] if agree else indices, reason)
    return reasons


def _unlike_shapes(shapes: Mapping[str, tuple[int, ...]]) -> list[str]:
    """A warning if features, given by file, differ in more than their length."""
    counts = Counter(shape[1:] for shape in shapes.values())
    if len(counts) < 2:
        return []
    usual = counts.most_common(1)[0][0]
    first = next(file for file, shape in shapes.items() if shape[1:] == usual)
    odd = next(file for file, shape in shapes.items() if shape[1:] != usual)
    warning = (
        f"the features' shapes differ: {first} is {list(shapes[first])} and {odd} is {list(shapes[odd])}. "
        "A model takes one shape, of any length, and the others are left out."
    )
    if shapes[odd][0] in (shapes[first][0], usual[-1]):
        warning += " The axes seem to be in the wrong order: save them as [clips, dim]."
    return [warning]


def _quarantined(snapshot: Snapshot, row: Row, reason: str) -> Quarantined:
    video = row.values.get("video", "")
    return Quarantined(competition=snapshot.competition, video=video, where=row.where, reason=reason)


def _inspect(store: Store, snapshot: Snapshot, files: Iterable[str]) -> dict[str, MediaInfo]:
    from sidespin_models.media.inspection import inspect_files, is_array
    from sidespin_models.media.poses import is_pose_file

    names = {
        file: inspection_key(snapshot.files[file].md5, is_array(file), is_pose_file(file)) for file in files
    }
    known = zip(names, Inspection.find_all(store, names.values()), strict=True)
    media_info = {file: inspection.media_info for file, inspection in known if inspection}
    new = [file for file in names if file not in media_info]
    for first in range(0, len(new), _FILES_AT_ONCE):
        group = new[first : first + _FILES_AT_ONCE]
        with ExitStack() as stack:
            paths = [stack.enter_context(store.local_copy(object_key(snapshot.files[f].md5))) for f in group]
            media_info |= zip(group, inspect_files(list(zip(paths, group, strict=True))), strict=True)
        for file in group:
            if not media_info[file].problem:
                Inspection(media_info=media_info[file]).save(store, names[file])
    return media_info
