"""MediaEval's sports-video task: its XML files, and its folder layouts, which have no label sheet.

2021: `train/<video>.xml` lists the strokes of `videos/<video>.mp4`.
2022: `train/<class>/<clip>.mp4`, or a `<videos>` file that names each clip's class.
"""

import re
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath, PureWindowsPath
from xml.etree.ElementTree import Element, ParseError, SubElement, indent, tostring

from defusedxml import ElementTree

from sidespin.interface.columns import SPLIT_COLUMN, Folder, Row, Sheet
from sidespin.interface.samples import grouped
from sidespin.sheets.grid import squash
from sidespin.sheets.paths import MISSING_FILE, VIDEO_SUFFIXES, fold
from sidespin.sports.strokes.spelling import UNLABELLED, canonical
from sidespin_models.errors import InputError
from sidespin_models.interface import Json
from sidespin_models.strokes.taxonomy import split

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


def read_layout(folder: Folder, labelled: bool) -> Sheet | None:
    """None if the folder is in neither layout."""
    files = _classification_files(folder.files)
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
    rows = _with_class_folders(_agreed(rows, labelled), videos.files, labelled)
    if not labelled:
        rows = [Row(r.where, {k: v for k, v in r.values.items() if k != "label"}, r.problem) for r in rows]
    warnings = _passed_over(files, rows)
    if submissions:
        warnings.append(
            f"{_some(submissions)} seem to hold predictions, so they are not taken for labels. True labels "
            f"go in the set's own XML file, such as test.xml, without the line {PREDICTED}"
        )
        if not rows and labelled:
            raise InputError(f"{folder.name} has no labels. {warnings[-1]}")
    return Sheet(rows, warnings) if rows else None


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
    return [f"{_some(others)} are passed over, as no video has such an extension."] if others else []


def _some(files: Sequence[str]) -> str:
    more = f" and {len(files) - 3} more" if len(files) > 3 else ""
    return f"These files ({', '.join(files[:3])}{more})"


def _classification_files(files: Sequence[str]) -> Sequence[str]:
    """The full download also has a detection task, which repeats the same strokes."""
    tasks = {file: {squash(part) for part in PurePosixPath(file).parts[:-1]} for file in files}
    if any("classificationtask" in parts for parts in tasks.values()):
        return [file for file in files if "detectiontask" not in tasks[file]]
    return files


def _set_of(file: str) -> Json:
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
        found = [video for video in found if _set_of(video) == _set_of(file)] or found
        if len(found) == 1:
            return Row(where, values | {"video": found[0]} | _set_of(found[0]) | _set_of(file))
        problem = (
            f"'{name}' could be {' or '.join(found)}. Rename all but one."
            if found
            else f"{MISSING_FILE}: no video is named '{name}'. Put it anywhere in the competition's folder."
        )
        return Row(where, values | {"video": name}, problem)


def _with_class_folders(listed: list[Row], videos: Sequence[str], labelled: bool) -> list[Row]:
    """Add the clips that no XML file labels, each with its folder's name for a label."""
    parents = {video: PurePosixPath(video).parent.name for video in videos}
    classes = {
        video: UNLABELLED if squash(parent) in NOT_CLASSES else canonical(parent)
        for video, parent in parents.items()
    }
    names = set(classes.values()) - {UNLABELLED}
    # Folders such as `day 1` beside a forgotten sheet must not turn into classes.
    by_class = any(split(name).hand for name in names) or (len(names) > 1 and any(map(_set_of, videos)))
    if any("begin" in row.values for row in listed) or not (by_class or not (listed or labelled)):
        return listed
    rows = {video: Row(video, {"video": video, "label": classes[video]} | _set_of(video)) for video in videos}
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
