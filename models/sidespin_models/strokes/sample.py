"""A stroke as a label sheet describes it."""

from typing import Literal

from sidespin_models.interface import SparseModel

POSE_SLACK = 2
"""Decoders disagree about a video's last frames, so keypoints may be this many more or fewer."""


class StrokeCut(SparseModel, frozen=True):
    """In frames, `end` excluded."""

    begin: int = 0
    end: int | None = None
    side: Literal["left", "right"] | None = None
    """Which player, when two are in view."""

    def video_problem(self, frames: int) -> str | None:
        """Why this is no part of a video of that length, if it is not."""
        for name, frame, latest in (("begin", self.begin, frames - 1), ("end", self.end, frames)):
            if frame is not None and frame > latest:
                return f"{name} is frame {frame}, but the video has {frames} frames. Correct it."
        return None


class StrokeTargets(SparseModel, frozen=True):
    label: str


class StrokeDetails(SparseModel, frozen=True):
    player: str | None = None
    date: str | None = None
    split: str | None = None


def pose_problem(shape: tuple[int, ...], frames: int) -> str | None:
    """Why an array of this shape cannot hold a video's keypoints, if it cannot."""
    if shape[1:] == (17, 3) and abs(shape[0] - frames) <= POSE_SLACK:
        return None
    return (
        f"the pose file has shape {list(shape)}, where the video needs [{frames}, 17, 3]. "
        "Save it so, or delete it."
    )
