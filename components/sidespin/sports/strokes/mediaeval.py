"""The two XML formats of MediaEval's sports-video task."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, SubElement, indent, tostring

from defusedxml import ElementTree

from sidespin_models.errors import InputError

MAX_XML_BYTES = 8 * 2**20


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
    path.write_text(tostring(root, encoding="unicode") + "\n", encoding="utf-8")
