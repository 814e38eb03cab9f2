"""Says what is wrong with footage that is being scored: blank, frozen, looped, noise, a test card, damaged.

It looks at the very frames that extraction asks for, so nothing is decoded twice.
"""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image
from pydantic import TypeAdapter

from sidespin_models.input_checks import Concern, dead_time, loop_mismatch
from sidespin_models.media.container import Timeline
from sidespin_models.media.info import FootageRules
from sidespin_models.media.inspection import DecoderPool
from sidespin_models.media.video import Geometry, Video

_THUMBNAIL_SIZE = (48, 27)

# Levels are of 255.
_BLANK_SPREAD = 6
_VISIBLE_CHANGE, _ENCODING_CHANGE = 8, 2
_NEARLY_ALL = 0.95
_CLOCK_ROWS, _CLOCK_SHARE = 4, 0.04
_STILL_SECONDS = 2.0
_NOISE_CORRELATION = 0.25
_LOOP_MISMATCH = 0.15
_BAR_SHARE, _BAR_COLOURS = 0.03, 5
_DAMAGED_SHARE_REFUSED = 0.1


@dataclass(frozen=True)
class Thumbnail:
    grey: np.ndarray
    """uint8 `[pixels]`."""
    colour_bars: bool

    @classmethod
    def of(cls, picture: np.ndarray) -> Self:
        small = Image.fromarray(picture).resize(_THUMBNAIL_SIZE, Image.Resampling.BOX)
        return cls(np.asarray(small.convert("L")).ravel(), _has_colour_bars(np.asarray(small)))


class ScreenedVideo(Video):
    """An inspected video whose frames are decoded in a child process, and leave thumbnails behind."""

    IN_PROCESS = False

    def __init__(self, path: Path, name: str, rules: FootageRules, decoders: DecoderPool) -> None:
        # Opening a video decodes a frame, so that too is left to the child, which has it open already.
        scan = decoders.scan(path, name)
        self.path, self.name = path, name
        self.sound, self.codec, self.declared_seconds = scan.sound, scan.codec, scan.declared_seconds
        self.geometry = TypeAdapter(Geometry).validate_python(scan.geometry)
        self.timeline = replace(Timeline.from_json(scan.timeline), name=name)
        self._rules, self._decoders = rules, decoders
        self._decoded, self._faulty = np.zeros((2, self.frame_count), bool)
        self._thumbnails: dict[int, Thumbnail] = {}

    def frames(
        self, numbers: ArrayLike, short_side: int | None = None, threads: int = 0, deblock: bool = True
    ) -> Generator[np.ndarray]:
        distinct, repeats = (each.tolist() for each in np.unique(numbers, return_counts=True))
        with closing(
            self._decoders.pictures(self.path, self.name, distinct, short_side, deblock)
        ) as pictures:
            for number, count, (picture, damaged) in zip(distinct, repeats, pictures, strict=True):
                self._decoded[number], self._faulty[number] = True, damaged
                if not self._rules.untrimmed:
                    self._thumbnails[number] = Thumbnail.of(picture)
                yield from [picture] * count

    def span(self, start: float, end: float | None) -> range:
        """The frame numbers of a cut that fits the video."""
        if self._rules.unit == "frames":
            return range(int(start), int(end or self.frame_count))
        first, last = self.timeline.numbers([start, (end or self.seconds) - 0.002]).tolist()
        return range(first, max(first, last) + 1)

    def concerns_before(self, span: range) -> list[Concern]:
        """Those that need no picture decoded. Sound that would crash the decoder does so here, in a child."""
        rules = self._rules
        start, end = self.timeline.times([span.start, span.stop]).tolist()
        concerns = []
        if len(span) < rules.fewest_frames or end - start < rules.shortest_seconds:
            length = f"{len(span)} frame{'s' if len(span) > 1 else ''} ({end - start:.2f} s)"
            concerns.append(Concern(message=f"With {length}, it is too short for a {rules.noun}."))
        if end - start > rules.longest_seconds:
            concerns.append(
                Concern(message=f"At {end - start:.0f} s, it is too long for one {rules.noun}. Cut it.")
            )
        if span.stop == self.frame_count:
            missing = self._missing_seconds()
            concerns += _damage("picture is missing", missing / (missing + end - start))
        if rules.sound and self.sound:
            concerns += _damage(
                "sound is damaged", self._decoders.damaged_sound(self.path, self.name, start, end)
            )
        return concerns

    def concerns_after(self, span: range) -> list[Concern]:
        """Those about the cut's frames that have been asked for."""
        numbers = span.start + np.flatnonzero(self._decoded[span.start : span.stop])
        if not numbers.size:
            return []
        durations = np.diff(self.timeline.times(np.append(numbers, span.stop)))
        concerns = _damage("picture is damaged", float(np.average(self._faulty[numbers], weights=durations)))
        if self._rules.untrimmed:
            return concerns
        return concerns + check_pictures([self._thumbnails[number] for number in numbers.tolist()], durations)

    def _missing_seconds(self) -> float:
        """A damaged MP4 index makes the picture end early, with no error."""
        missing = self.declared_seconds - self.seconds
        return missing if missing > 1 else 0.0


def _damage(fault: str, share: float) -> list[Concern]:
    if not share:
        return []
    message = f"{max(share, 0.01):.0%} of the {fault}. Copy or export the video again."
    return [Concern(message=message, refuses=share >= _DAMAGED_SHARE_REFUSED)]


def check_pictures(thumbnails: list[Thumbnail], durations: np.ndarray) -> list[Concern]:
    """`durations` are the seconds that each thumbnail stands for."""
    grey = np.array([each.grey for each in thumbnails], np.float32)
    faults = {
        "a test card": np.array([each.colour_bars for each in thumbnails]),
        "blank": _is_blank(grey),
        "frozen": _is_still(grey, durations),
        "noise": _is_noise(grey),
    }
    dead, names = np.zeros(len(grey), bool), []
    for name, found in faults.items():
        if np.average(found & ~dead, weights=durations) > 0.02:
            names.append(name)
        dead |= found
    concerns = dead_time(float(np.average(dead, weights=durations)), f"The picture is {' or '.join(names)}")
    if not any(concern.refuses for concern in concerns) and loop_mismatch(grey[:, ::3]) < _LOOP_MISMATCH:
        concerns.append(Concern(message="The picture repeats one stretch in a loop."))
    return concerns


def _is_blank(grey: np.ndarray) -> np.ndarray:
    """By frame, whether it is of one shade, but for something as small as a clock or a logo."""
    distances = np.abs(grey - np.median(grey, axis=1, keepdims=True))
    return (distances <= _BLANK_SPREAD).mean(axis=1) >= _NEARLY_ALL


def _is_still(grey: np.ndarray, durations: np.ndarray) -> np.ndarray:
    """By frame, whether it lies in a long stretch, or a whole short clip, in which nothing moves."""
    still, first = np.zeros(len(grey), bool), 0
    shortest = min(_STILL_SECONDS, 0.8 * durations.sum())
    change = np.zeros_like(grey[0])
    for index in range(1, len(grey) + 1):
        if index < len(grey):
            change = np.maximum(change, np.abs(grey[index] - grey[first]))
        if index == len(grey) or _shows_movement(change):
            still[first:index] = durations[first:index].sum() >= shortest
            first, change = index, np.zeros_like(change)
    return still


def _shows_movement(change: np.ndarray) -> bool:
    """Whether each pixel's largest change over a stretch, `[pixels]`, is more than a running clock."""
    change = change.reshape(-1, _THUMBNAIL_SIZE[0])
    visible = change > _VISIBLE_CHANGE
    rows = visible.any(axis=1)
    if not rows.any():
        return False
    if rows.sum() > _CLOCK_ROWS or visible.mean() > _CLOCK_SHARE:
        return True
    # A far player can be as small as a clock, but then the rest of the picture is live.
    return bool((change[~rows] <= _ENCODING_CHANGE).mean() < _NEARLY_ALL)


def _is_noise(grey: np.ndarray) -> np.ndarray:
    """By frame, whether its neighbouring pixels, or it and its neighbouring frames, have little in common."""
    centred = grey - grey.mean(axis=1, keepdims=True)
    centred /= np.linalg.norm(centred, axis=1, keepdims=True) + 1e-6
    in_space = np.einsum("tp,tp->t", centred[:, 1:], centred[:, :-1])
    in_time = np.pad(np.einsum("tp,tp->t", centred[1:], centred[:-1]), 1)
    # A cut between cameras differs from the frame on one side only.
    return np.minimum(in_space, np.maximum(in_time[1:], in_time[:-1])) < _NOISE_CORRELATION


def _has_colour_bars(picture: np.ndarray) -> bool:
    """Whether most of the six fully saturated colours each fill a part of an RGB picture."""
    pixels = picture.reshape(-1, 3)
    bright = pixels > 150
    corners = (bright @ np.array([1, 2, 4]))[(bright | (pixels < 50)).all(axis=1)]
    shares = np.bincount(corners, minlength=8)[1:7] / len(pixels)
    return bool((shares >= _BAR_SHARE).sum() >= _BAR_COLOURS)
