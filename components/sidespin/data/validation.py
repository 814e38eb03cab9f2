"""Checks one competition by itself: its sheet, its rules and its files."""

import datetime
import statistics
from collections.abc import Iterable
from contextlib import ExitStack

from pydantic import Field

from sidespin.data.dvc import object_key
from sidespin.data.versions import Snapshot
from sidespin.hashing import digest
from sidespin.interface.columns import Row
from sidespin.interface.samples import Quarantined, Sample
from sidespin.interface.sport import Sport
from sidespin.sheets.paths import MISSING_FILE
from sidespin.storage.base import Store
from sidespin.storage.keys import inspection_key, validation_key
from sidespin.storage.records import Record
from sidespin.storage.sources import StoredFolder
from sidespin_models.errors import InputError
from sidespin_models.media.info import MediaInfo
from sidespin_models.recipe import Section

UNDATED = datetime.date.min
_FILES_AT_ONCE = 16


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

    quarantined = [_quarantined(snapshot, row, row.problem) for row in sheet.rows if row.problem]
    rows = [row for row in sheet.rows if not row.problem]
    broken = broken_rules([row.values | labels.derive(row.values) for row in rows], labels.rules(settings))
    files = {video: sport.files_by_role(video, keys) for video in {row.values["video"] for row in rows}}
    media_info = _inspect(store, snapshot, {file for roles in files.values() for file in roles.values()})
    dates = [datetime.date.fromisoformat(row.values["date"]) for row in rows if "date" in row.values]

    samples = []
    for index, row in enumerate(rows):
        roles = files[row.values["video"]]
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
                date=statistics.median_low(dates or [UNDATED]),  # One mistyped year moves no competition.
                video=row.values["video"],
                where=row.where,
                content=digest(hashes["video"], cut),
                files=hashes,
                kind=labels.kind(by_role),
                cut=cut,
                targets=sport.values(row, "target"),
                details=sport.values(row, "detail"),
            )
        )
    missing = any(row.reason.startswith(MISSING_FILE) for row in quarantined)
    return Validation(
        samples=samples,
        quarantined=quarantined,
        warnings=list(sheet.warnings),
        lacks_files=missing or any(found.problem for found in media_info.values()),
    )


def _quarantined(snapshot: Snapshot, row: Row, reason: str) -> Quarantined:
    video = row.values.get("video", "")
    return Quarantined(competition=snapshot.competition, video=video, where=row.where, reason=reason)


def _inspect(store: Store, snapshot: Snapshot, files: Iterable[str]) -> dict[str, MediaInfo]:
    from sidespin_models.media.inspection import inspect_files

    names = {file: inspection_key(snapshot.files[file].md5, file.lower().endswith(".npy")) for file in files}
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
