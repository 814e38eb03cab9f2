"""Writes found strokes as subtitles, as MediaEval's XML, and as a page that plays them."""

import html
import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from sidespin.interface.columns import AROUND_CONTACT
from sidespin.sheets.mediaeval import ActionEntry, write_actions
from sidespin.sports.rallies.listing import clock, counted, doubts, names_by_side
from sidespin_models.errors import InputError
from sidespin_models.media.inspection import inspect_files
from sidespin_models.rallies.prediction import RallyPrediction

_CUE_LEAD, _CUE_SECONDS = 0.1, 1.5


@dataclass(frozen=True)
class AnalysedVideo:
    name: str
    path: Path
    answer: RallyPrediction


def write_subtitles(video: AnalysedVideo, path: Path) -> None:
    """WebVTT, with a cue for each stroke that lasts until the next."""
    strokes = [(stroke, number) for rally in video.answer.rallies for number, stroke in enumerate(rally, 1)]
    starts = [max(stroke.time - _CUE_LEAD, 0) for stroke, _ in strokes]
    blocks = ["WEBVTT"]
    for (stroke, number), start, following in zip(strokes, starts, [*starts[1:], float("inf")], strict=False):
        text = f"Rally {stroke.rally}, stroke {number}: {stroke.side} player ({stroke.confidence:.0%})"
        name = f"\n{html.escape(' '.join(stroke.label.split()), quote=False)}" if stroke.label else ""
        end = min(start + _CUE_SECONDS, following)
        blocks.append(f"{_timestamp(start)} --> {_timestamp(end)}\n{text}{name}")
    path.write_text("\n\n".join(blocks) + "\n", encoding="utf-8")


def _timestamp(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def write_detections(video: AnalysedVideo, path: Path) -> None:
    """MediaEval's detection task wants frame ranges. Each has its contact in the middle, as it is read."""
    [info] = inspect_files([(video.path, video.name)])
    if info.problem:
        raise InputError(f"{video.name}: {info.problem}")
    actions = []
    for stroke in video.answer.strokes:
        contact = min(round(info.frame_at(stroke.time)), info.frames - 1)
        reach = min(round(AROUND_CONTACT * info.frames / info.seconds), contact, info.frames - contact)
        actions.append(ActionEntry(contact - reach, contact + max(reach, 1), None))
    write_actions(actions, path)


def write_page(videos: list[AnalysedVideo], version: int | None, path: Path) -> None:
    """The page holds no video. It finds each by its path from the page, so the two can move together."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    def address(video: AnalysedVideo) -> str:
        return "./" + quote(os.fsencode(os.path.relpath(video.path.resolve(), path.resolve().parent)))

    templates = Environment(
        loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    templates.filters |= {"address": address, "clock": clock, "counted": counted}
    templates.filters |= {"doubts": doubts, "names_by_side": names_by_side}
    page = templates.get_template("page.html").render(videos=videos, version=version)
    path.write_text(page, encoding="utf-8", errors="replace")  # A file's name need not be Unicode.
