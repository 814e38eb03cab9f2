"""What is known of an input file: its size, or what is wrong with it."""

import bisect
from typing import Any, Literal

from pydantic import BaseModel

from sidespin_models.errors import InputError


class MediaInfo(BaseModel, frozen=True):
    """A video's length, an array's shape, or why the file is unusable. Other stored keys are ignored."""

    problem: str | None = None
    seconds: float = 0.0
    frames: int = 0
    shape: tuple[int, ...] | None = None
    """Set for `.npy` files alone."""
    size: tuple[int, int] | None = None
    """The width and height of a video as shown, or how far a pose file's keypoints reach if in pixels."""
    clock: list[tuple[int, float]] = []
    """Frame numbers with the seconds at which they begin, up to the end. The rate is even in between."""
    usual_peak: float = 0.0
    highest_peak: float = 0.0
    """The median and the highest of the greatest magnitudes in an array's rows, rows of zeros aside."""
    reading: int = 1
    """2 for a file that 0.1.0 read otherwise, so that the features which it stored are not used."""

    def second_of(self, frame: float) -> float:
        return self._interpolated(frame, given=0)

    def frame_at(self, second: float) -> float:
        return self._interpolated(second, given=1)

    def _interpolated(self, value: float, given: int) -> float:
        """From one half of the clock's pairs to the other."""
        place = bisect.bisect(self.clock, value, 1, len(self.clock) - 1, key=lambda point: point[given])
        before, after = self.clock[place - 1], self.clock[place]
        share = (value - before[given]) / (after[given] - before[given])
        return before[1 - given] + share * (after[1 - given] - before[1 - given])


class VideoScan(BaseModel, frozen=True):
    """What opening a `Video` finds out, on its way from the process that opened it to another."""

    sound: bool
    codec: str
    declared_seconds: float
    geometry: dict[str, Any]
    timeline: dict[str, Any]
    """The fields of `Geometry` and `Timeline`, whose modules load FFmpeg."""


class FootageRules(BaseModel, frozen=True):
    """What one sample of a sport looks like in a video."""

    noun: str
    unit: Literal["seconds", "frames"]
    """Of a cut's start and end."""
    shortest_seconds: float
    longest_seconds: float
    fewest_frames: int = 4
    sound: bool = False
    """Whether the models listen."""
    untrimmed: bool = False
    """Whether it is any length of footage, in which it is no fault that nothing happens."""


class UnreadableFileError(InputError):
    """A video or an array that cannot be used, on any machine."""

    def __init__(self, name: str, problem: str) -> None:
        super().__init__(name, problem)
        self.name = name
        self.problem = problem
        """The cause and the remedy, without the file's name."""

    def __str__(self) -> str:
        return f"{self.name}: {self.problem}"
