"""A stroke as a label sheet describes it."""

from typing import Literal

from sidespin_models.interface import SparseModel
from sidespin_models.media.info import MediaInfo

POSE_SLACK = 2
"""Decoders disagree about a video's last frames, so keypoints may be this many more or fewer."""
_LEAST_REACH, _MOST_REACH = 0.2, 1.1
"""Pixels that keep to the top left corner, or mostly lie outside, are those of a picture of another size."""


class StrokeCut(SparseModel, frozen=True):
    """In frames, `end` excluded."""

    begin: int = 0
    end: int | None = None
    side: Literal["left", "right", "near", "far"] | None = None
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


def pose_problem(pose: MediaInfo, frames: int, size: tuple[int, int] | None) -> str | None:
    """Why a pose file cannot be that of a video with these frames, width and height, if it cannot."""
    shape = pose.shape or ()
    if shape[1:] != (17, 3) or abs(shape[0] - frames) > POSE_SLACK:
        return (
            f"the pose file has shape {list(shape)}, where the video needs [{frames}, 17, 3]: "
            "for each frame, COCO's 17 joints as x, y and confidence. Save it so, or delete it."
        )
    if pose.size and size:
        reach = max(pose.size[0] / size[0], pose.size[1] / size[1])
        if not _LEAST_REACH < reach < _MOST_REACH:
            return (
                f"the pose file's keypoints lie around ({pose.size[0]}, {pose.size[1]}), so they are neither "
                f"fractions of the frame nor pixels of this {size[0]}x{size[1]} video. Save them from 0 to 1."
            )
    return None
