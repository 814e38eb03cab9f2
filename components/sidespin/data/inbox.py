"""Decides what a changed inbox folder offers to the data.

People leave notes in the inbox and clear videos out of it, long after a competition was taken in and perhaps
corrected or withdrawn. So a folder counts only for what it newly says, and never for the files that it lacks.
"""

from dataclasses import dataclass, field
from pathlib import PurePosixPath, PureWindowsPath

from sidespin.data.dvc import object_key
from sidespin.data.ingestor import HeldBack, Ingestor
from sidespin.data.snapshots import SourceState, with_defaults
from sidespin.data.versions import Snapshot, newest_version, numbered_version
from sidespin.hashing import digest
from sidespin.sheets.paths import MEDIA_SUFFIXES, fold
from sidespin.storage.sources import StoredFolder
from sidespin_models.errors import InputError


def offered(ingestor: Ingestor, name: str, state: SourceState, earlier: SourceState | None) -> str | None:
    """The snapshot to admit for the competition's folder, or None if the folder has no news."""
    store = ingestor.store
    data = newest_version(store).of(ingestor.sport.name)
    entry = data.competitions.get(name)
    held = HeldBack.find(store, ingestor.refusal_name(name))
    snapshot = _completed(ingestor, state.snapshot, entry.snapshot) if entry else state.snapshot
    snapshot = with_defaults(ingestor, snapshot, {})

    if earlier is None:
        # An old copy may turn up in the inbox, or the record of the folder's state may have been lost.
        former = _snapshots_so_far(ingestor, name) - {entry and entry.snapshot}
        news = all(_amends(ingestor, state.snapshot, each) for each in former)
    elif held and held.snapshot == earlier.snapshot:
        changed = snapshot != held.snapshot
        if changed and name in data.removed and not _amends(ingestor, state.snapshot, data.removed[name]):
            store.delete(HeldBack.key(ingestor.refusal_name(name)))  # Only what was withdrawn is left.
            return None
        news = changed or (name, snapshot) in ingestor.second_chances()
    elif entry and entry.snapshot == earlier.snapshot:
        news = state.adds_to(earlier) or _samples(ingestor, snapshot) != _samples(ingestor, entry.snapshot)
    else:  # The competition has since been corrected from elsewhere, or withdrawn.
        news = _amends(ingestor, state.snapshot, earlier.snapshot)
    return snapshot if news else None


def _amends(ingestor: Ingestor, snapshot: str, earlier: str) -> bool:
    """Whether the labels themselves have changed. No other file that comes, goes or changes does that."""
    now, before = (Snapshot.load(ingestor.store, each) for each in (snapshot, earlier))
    rows, sheets = _labels(ingestor, now)
    if not rows or (sheets and all(now.files[path] in before.files.values() for path in sheets)):
        return False
    try:
        old_rows, old_sheets = _labels(ingestor, before)
    except FileNotFoundError:  # `gc` has freed the earlier sheet, of an upload that was held back.
        return bool(sheets)
    if sheets:
        return rows != old_rows
    return not old_sheets and bool(rows - old_rows)  # Class folders, out of which videos may be cleared.


@dataclass(frozen=True)
class _WatchedFolder(StoredFolder):
    """Notes the files that a label reader opens, which are those that hold the labels."""

    opened: set[str] = field(default_factory=set)

    def read(self, file: str, limit: int) -> bytes:
        if not self.store.exists(self.keys[file]):
            raise FileNotFoundError(file)
        self.opened.add(file)
        return super().read(file, limit)


def _labels(ingestor: Ingestor, snapshot: Snapshot) -> tuple[set[str], set[str]]:
    """Hashes of the rows, whether or not their videos are there, and the files that they were read from."""
    keys = {path: object_key(file.md5) for path, file in snapshot.files.items()}
    sizes = {path: file.size for path, file in snapshot.files.items()}
    folder = _WatchedFolder(snapshot.competition, ingestor.store, keys, sizes)
    try:
        rows = ingestor.sport.labels.read(folder, labelled=True).rows
    except InputError:
        rows = []
    hashes = {digest(row.values | {"video": _video_id(row.values.get("video", ""))}) for row in rows}
    return hashes, folder.opened


def _video_id(video: str) -> str:
    """The same for a video as a sheet names it and as it is found."""
    path = PureWindowsPath(fold(video))
    return path.stem if path.suffix in MEDIA_SUFFIXES else path.name


def _completed(ingestor: Ingestor, snapshot: str, earlier: str) -> str:
    """The snapshot, with the earlier one's defaults, and those of its missing files that samples need."""
    store = ingestor.store
    now, before = Snapshot.load(store, snapshot), Snapshot.load(store, earlier)
    if ingestor.unrelated(snapshot, earlier) and not ingestor.validation(snapshot).lacks_files:
        return snapshot
    gone = {path: file for path, file in before.files.items() if path not in now.files}
    # A file that was moved to another class's folder, or saved in another format, must not count twice.
    contents, stems = set(now.files.values()), {_stem(path) for path in now.files}
    deleted = {path: file for path, file in gone.items() if file not in contents and _stem(path) not in stems}
    choices = []
    for kept in ({}, deleted, gone):
        choice = now.model_copy(update={"files": now.files | kept, "defaults": before.defaults})
        choice.save(store, digest(choice))
        choices.append(digest(choice))

    def inputs(choice: str) -> int:
        return len({(one.content, role) for one in ingestor.validation(choice).samples for role in one.files})

    return max(choices, key=inputs)  # The first, of those that lose nothing.


def _samples(ingestor: Ingestor, snapshot: str) -> set[str]:
    """What a snapshot says, whatever the order of its sheet."""
    return {digest(one.model_dump(exclude={"where"})) for one in ingestor.validation(snapshot).samples}


def _snapshots_so_far(ingestor: Ingestor, name: str) -> set[str]:
    head, sport = newest_version(ingestor.store), ingestor.sport.name
    if name not in head.of(sport).competitions | head.of(sport).removed:
        return set()
    versions = (numbered_version(ingestor.store, number).of(sport) for number in range(1, head.number + 1))
    return {data.competitions[name].snapshot for data in versions if name in data.competitions}


def _stem(path: str) -> str:
    return path.removesuffix(PurePosixPath(path).suffix)
