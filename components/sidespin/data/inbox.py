"""Decides what a changed inbox folder offers to the data.

People leave notes in the inbox and clear videos out of it, long after a competition was taken in and perhaps
corrected or withdrawn. So a folder counts only for what it newly says, and never for the files that it lacks.
"""

from pathlib import PurePosixPath

from sidespin.data.dvc import object_key
from sidespin.data.ingestor import HeldBack, Ingestor
from sidespin.data.snapshots import SourceState
from sidespin.data.versions import Snapshot, newest_version, numbered_version
from sidespin.hashing import digest


def offered(ingestor: Ingestor, name: str, state: SourceState, earlier: SourceState | None) -> str | None:
    """The snapshot to admit for the competition's folder, or None if the folder has no news."""
    store = ingestor.store
    entry = newest_version(store).of(ingestor.sport.name).competitions.get(name)
    held = HeldBack.find(store, ingestor.refusal_name(name))
    snapshot = _completed(ingestor, state.snapshot, entry.snapshot) if entry else state.snapshot

    if earlier is None:
        # An old copy may turn up in the inbox, or the record of the folder's state may have been lost.
        former = _snapshots_so_far(ingestor, name) - {entry and entry.snapshot}
        news = all(_amends(ingestor, state.snapshot, each) for each in former)
    elif held and held.snapshot == earlier.snapshot:
        news = snapshot != held.snapshot or (name, snapshot) in ingestor.second_chances()
    elif entry and entry.snapshot == earlier.snapshot:
        news = state.adds_to(earlier) or _samples(ingestor, snapshot) != _samples(ingestor, entry.snapshot)
    else:  # The competition has since been corrected from elsewhere, or withdrawn.
        files = Snapshot.load(store, earlier.snapshot).files.values()
        freed = not all(store.exists(object_key(file.md5)) for file in files)
        news = freed or _amends(ingestor, state.snapshot, earlier.snapshot)
    return snapshot if news else None


def _amends(ingestor: Ingestor, snapshot: str, earlier: str) -> bool:
    """Whether it has a new or changed sample, or has lost one by an edit. A stray file does neither."""
    new, old = _samples(ingestor, _completed(ingestor, snapshot, earlier)), _samples(ingestor, earlier)
    files, before = (Snapshot.load(ingestor.store, each).files for each in (snapshot, earlier))
    edited = any(files[path] != before[path] for path in files.keys() & before.keys())
    return bool(new - old) or (edited and new != old)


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
