"""A video with all its strokes, as a label sheet describes it."""

from typing import Literal, TypeAlias

from sidespin_models.interface import SparseModel

Side: TypeAlias = Literal["left", "right", "near", "far"]


class RallyCut(SparseModel, frozen=True):
    """In seconds. The strokes' times still count from the video's first frame."""

    start: float = 0.0
    end: float | None = None

    def video_problem(self, seconds: float) -> str | None:
        """Why this is no part of a video of that length, if it is not. An end past the video's is its end."""
        if self.start >= seconds:
            return f"start is at {self.start:g} s, but the video lasts {seconds:.1f} s. Correct it."
        return None


class LabelledStroke(SparseModel, frozen=True):
    time: float
    """Of the contact, in seconds from the first frame."""
    side: Side | None = None
    label: str | None = None
    player: str | None = None


class RallyTargets(SparseModel, frozen=True):
    strokes: tuple[LabelledStroke, ...]
    """Every stroke of the video, in order of time. There may be none."""
    seconds: float = 0.0
    """The video's length, for the metronome that skill is measured against. No model may see it."""


class RallyDetails(SparseModel, frozen=True):
    player: str | None = None
    date: str | None = None
    split: str | None = None
