"""The folder layouts of MediaEval's classification task, which have no label sheet.

2021: `train/<video>.xml` lists the strokes of `videos/<video>.mp4`.
2022: `train/<class>/<clip>.mp4`, or a `<videos>` file that names each clip's class.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from sidespin.interface.columns import Folder, Row, Sheet
from sidespin.interface.samples import grouped
from sidespin.sheets.grid import squash
from sidespin.sheets.mediaeval import NOT_CLASSES, UNLABELLED, read_listing, set_of, some_files
from sidespin.sheets.paths import VIDEO_SUFFIXES
from sidespin.sports.strokes.spelling import canonical
from sidespin_models.errors import InputError
from sidespin_models.strokes.taxonomy import split


def read_layout(folder: Folder, labelled: bool) -> Sheet | None:
    """None if the folder is in neither layout."""
    listing = read_listing(folder, "classification")
    rows = _with_class_folders(_agreed(listing.rows, labelled), listing.videos, labelled)
    if not labelled:
        rows = [Row(r.where, {k: v for k, v in r.values.items() if k != "label"}, r.problem) for r in rows]
    elif listing.warnings and not rows:
        raise InputError(f"{folder.name} has no labels. {listing.warnings[0]}")
    return Sheet(rows, [*_passed_over(listing.files, rows), *listing.warnings]) if rows else None


def _agreed(rows: Sequence[Row], labelled: bool) -> list[Row]:
    """One row for each stroke that several XML files list. It has a problem if their labels differ."""
    agreed = []
    for same in grouped(rows, lambda row: tuple(map(row.values.get, ("video", "begin", "end")))).values():
        by_label = {canonical(row.values["label"]): row for row in same}
        row = next((row for label, row in by_label.items() if label != UNLABELLED), same[0])
        if labelled and len(by_label) > 1:
            sayings = ", and ".join(f"{other.where} says '{label}'" for label, other in by_label.items())
            row = replace(
                row, problem=f"the XML files disagree: {sayings}. Keep the one with the true labels."
            )
        agreed.append(row)
    return agreed


def _passed_over(files: Sequence[str], rows: Sequence[Row]) -> list[str]:
    """A warning about the files in folders of clips that are not taken for videos."""
    folders = {PurePosixPath(row.values["video"]).parent for row in rows if "begin" not in row.values}
    known = (*VIDEO_SUFFIXES, ".xml", ".pose.npy")
    others = [f for f in files if PurePosixPath(f).parent in folders and not f.casefold().endswith(known)]
    return [f"{some_files(others)} are passed over, as no video has such an extension."] if others else []


def _with_class_folders(listed: list[Row], videos: Sequence[str], labelled: bool) -> list[Row]:
    """Add the clips that no XML file labels, each with its folder's name for a label."""
    parents = {video: PurePosixPath(video).parent.name for video in videos}
    classes = {
        video: UNLABELLED if squash(parent) in NOT_CLASSES else canonical(parent)
        for video, parent in parents.items()
    }
    names = set(classes.values()) - {UNLABELLED}
    # Folders such as `day 1` beside a forgotten sheet must not turn into classes.
    by_class = any(split(name).hand for name in names) or (len(names) > 1 and any(map(set_of, videos)))
    if any("begin" in row.values for row in listed) or not (by_class or not (listed or labelled)):
        return listed
    rows = {video: Row(video, {"video": video, "label": classes[video]} | set_of(video)) for video in videos}
    unmatched = []
    for row in listed:
        video, label = row.values["video"], canonical(row.values["label"])
        if video not in rows:
            unmatched.append(row)
        elif classes[video] == UNLABELLED or row.problem:
            rows[video] = row
        elif labelled and label not in (UNLABELLED, classes[video]):
            problem = f"it is '{label}' here, but lies in the folder of '{classes[video]}'. Correct one."
            rows[video] = Row(row.where, row.values, problem)
    return [*rows.values(), *unmatched]
