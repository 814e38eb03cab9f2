"""The XML files of MediaEval's sports-video tasks, which stand in for a label sheet.

`train/<video>.xml` lists the strokes of `videos/<video>.mp4`, and a `<videos>` file names each clip's class.
"""

import re
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Literal
from xml.etree.ElementTree import Element, ParseError, SubElement, indent, tostring

from defusedxml import ElementTree

from sidespin.interface.columns import SPLIT_COLUMN, Folder, Row
from sidespin.sheets.grid import squash
from sidespin.sheets.paths import MISSING_FILE, VIDEO_SUFFIXES, fold
from sidespin_models.errors import InputError
from sidespin_models.interface import Json

UNLABELLED = "Unknown"
MAX_XML_BYTES = 8 * 2**20
SUBMISSION = re.compile(r"(?<![a-z])(runs?|submissions?|pred(ictions?|icted|s)?|results?|outputs?)(?![a-z])")
"""In the name of a file of predictions, or of its folder. MediaEval's are `<team>/<task>/<run>/test.xml`."""
TRUTH = re.compile(r"label|annot|truth|^gt|gt$")
"""In the name of a file of true labels, or of its folder."""
PREDICTED = "<!-- Predicted by sidespin. -->"
SETS = {spelling: name for name, others in SPLIT_COLUMN.choices.items() for spelling in (name, *others)}
NOT_CLASSES = {*SETS, "", "videos", "video", "clips", "data", "classificationtask"}


@dataclass(frozen=True)
class ActionEntry:
    """2021: a stroke within one long video, in frames, `end` excluded. Detection files give no move."""

    begin: int
    end: int
    move: str | None


@dataclass(frozen=True)
class ClipEntry:
    """2022: a trimmed video, by its file name."""

    name: str
    label: str | None


@dataclass(frozen=True)
class Listing:
    """What a folder holds for one task."""

    files: Sequence[str]
    videos: Sequence[str]
    rows: list[Row]
    """One for each entry of the XML files, with its `label`, and an action's `begin` and `end`."""
    warnings: list[str]
    """About the XML files that hold predictions, and so gave no rows."""


def parse(file: str, content: bytes) -> Sequence[ActionEntry | ClipEntry]:
    """The entries of either format. Other XML, such as a camera's notes, has none."""
    try:
        root = ElementTree.fromstring(content, forbid_dtd=True)
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(f"{file} is not plain, well-formed XML ({error}). Export it again.") from None
    try:
        if root.tag == "video":
            actions = [element.attrib for element in root.iter("action")]
            return [ActionEntry(int(each["begin"]), int(each["end"]), each.get("move")) for each in actions]
        clips = root.findall("video") if root.tag == "videos" else []
        return [ClipEntry(clip.attrib["name"], clip.get("class")) for clip in clips]
    except KeyError as attribute:
        raise InputError(f"{file} has an entry without {attribute}. Add it, or delete the entry.") from None
    except ValueError as error:
        raise InputError(f"{file}: begin and end must be whole frame numbers ({error}).") from None


def write_actions(actions: Sequence[ActionEntry], path: Path) -> None:
    entries = [{"begin": action.begin, "end": action.end, "move": action.move} for action in actions]
    _write("video", "action", entries, path)


def write_clips(clips: Sequence[ClipEntry], path: Path) -> None:
    _write("videos", "video", [{"name": clip.name, "class": clip.label} for clip in clips], path)


def _write(root_tag: str, tag: str, entries: Sequence[Mapping[str, object]], path: Path) -> None:
    root = Element(root_tag)
    for entry in entries:
        SubElement(root, tag, {name: str(value) for name, value in entry.items() if value is not None})
    indent(root)
    path.write_text(tostring(root, encoding="unicode") + f"\n{PREDICTED}\n", encoding="utf-8")


def read_listing(folder: Folder, task: Literal["classification", "detection"]) -> Listing:
    files = _files_of(task, folder.files)
    videos = _Videos([file for file in files if file.casefold().endswith(VIDEO_SUFFIXES)])
    rows, submissions = [], []
    for file in files:
        if file.casefold().endswith(".xml"):
            content = folder.read(file, MAX_XML_BYTES)
            entries = parse(file, content)
            if entries and (PREDICTED.encode() in content or videos.is_submission(file, entries)):
                submissions.append(file)
            else:
                rows += [videos.row(entry, file, number) for number, entry in enumerate(entries, 1)]
    warning = (
        f"{some_files(submissions)} seem to hold predictions, so they are not taken for labels. True labels "
        f"go in the set's own XML file, such as test.xml, without the line {PREDICTED}"
    )
    return Listing(files, videos.files, rows, [warning] if submissions else [])


def some_files(files: Sequence[str]) -> str:
    more = f" and {len(files) - 3} more" if len(files) > 3 else ""
    return f"These files ({', '.join(files[:3])}{more})"


def _files_of(task: str, files: Sequence[str]) -> Sequence[str]:
    """The full download has a folder for each task, and both list the same strokes."""
    folders = {file: {squash(part) for part in PurePosixPath(file).parts[:-1]} for file in files}
    if any(f"{task}task" in parts for parts in folders.values()):
        other = {"classificationtask", "detectiontask"} - {f"{task}task"}
        return [file for file in files if other.isdisjoint(folders[file])]
    return files


def set_of(file: str) -> Json:
    sets = [SETS[name] for name in map(squash, PurePosixPath(file).parts[:-1]) if name in SETS]
    return {"split": sets[-1]} if sets else {}


def _is_to_be_predicted(clip: Json) -> bool:
    return clip.get("split") == "test" or fold(PurePosixPath(clip["video"]).parent.name) == fold(UNLABELLED)


class _Videos:
    """XML files name a video without its folder."""

    def __init__(self, files: Sequence[str]) -> None:
        self.files = files
        self._folders = {folder for file in files for folder in PurePosixPath(fold(file)).parents}
        self._by_name: dict[str, list[str]] = {}
        for file in files:
            path = PurePosixPath(fold(file))
            for name in {str(path), path.name, path.stem}:
                self._by_name.setdefault(name, []).append(file)

    def is_submission(self, file: str, entries: Sequence[ActionEntry | ClipEntry]) -> bool:
        """The folders that hold videos, and an XML file that is named after one, may be called anything."""
        path = PurePosixPath(fold(file))
        names = [folder.name for folder in path.parents if folder not in self._folders]
        if path.stem not in self._by_name:
            names.append(path.stem)
        if any(map(SUBMISSION.search, names)):
            return True
        # A team may call its run anything, so a list of test clips alone must show that it is the set's own.
        words = [squash(name).strip(string.digits) for name in names]
        if any(map(TRUTH.search, words)) or set(words) <= {*NOT_CLASSES, "xml"}:
            return False
        clips = [self.row(entry, file, 0) for entry in entries if isinstance(entry, ClipEntry)]
        found = [clip.values for clip in clips if not clip.problem]
        return bool(found) and all(map(_is_to_be_predicted, found))

    def row(self, entry: ActionEntry | ClipEntry, file: str, number: int) -> Row:
        if isinstance(entry, ActionEntry):
            name, where = PurePosixPath(file).stem, f"{file} action {number}"
            values = {"begin": entry.begin, "end": entry.end, "label": entry.move or UNLABELLED}
        else:
            name, where = PureWindowsPath(entry.name).as_posix(), f"{file} video {number}"
            values = {"label": entry.label or UNLABELLED}
        found = self._by_name.get(fold(name), [])
        found = [video for video in found if set_of(video) == set_of(file)] or found
        if len(found) == 1:
            return Row(where, values | {"video": found[0]} | set_of(found[0]) | set_of(file))
        problem = (
            f"'{name}' could be {' or '.join(found)}. Rename all but one."
            if found
            else f"{MISSING_FILE}: no video is named '{name}'. Put it anywhere in the competition's folder."
        )
        return Row(where, values | {"video": name}, problem)
