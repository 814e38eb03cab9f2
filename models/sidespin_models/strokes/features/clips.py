"""Chooses each clip's frames by time, and gathers them in one pass over the video."""

from collections import Counter, deque
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np

from sidespin_models.interface import ExtractionFailure, Recording
from sidespin_models.media.info import UnreadableFileError
from sidespin_models.media.inspection import open_array
from sidespin_models.media.poses import keypoints, pose_info
from sidespin_models.media.video import Video
from sidespin_models.strokes.features import skeleton
from sidespin_models.strokes.sample import StrokeCut, pose_problem
from sidespin_models.strokes.settings import StrokeFeatures

_USUAL_PERIOD = 1 / 25


@dataclass
class DecodedClip:
    key: str
    side: str | None
    seconds: float
    times: np.ndarray
    """The moments that stand for the clip, evenly spread."""
    numbers: np.ndarray
    """The frame on screen at each. In a short clip, frames repeat."""
    shown_at: np.ndarray
    """The middle of each of those frames' time on screen."""
    pose: np.ndarray | None
    """From the pose file: `[frames, 17, 2]`, in fractions of the picture."""
    frames: list[np.ndarray] = field(default_factory=list)
    pose_file_decides: bool = False
    """There is one, and no `side` that could ask for another player. See `StrokesRecipe.for_given`."""


def spread(count: int, over: int) -> np.ndarray:
    """The middles of `count` equal parts of `range(over)`."""
    return ((np.arange(count) + 0.5) * over / count).astype(int)


def clip_of(
    key: str,
    side: str | None,
    pictures: Sequence[np.ndarray],
    shown: np.ndarray,
    poses: np.ndarray,
    count: int,
) -> DecodedClip:
    """From pictures at a steady rate, the times at which they appear, and their keypoints."""
    period = (shown[-1] - shown[0]) / (len(shown) - 1) if len(shown) > 1 else _USUAL_PERIOD
    seconds, shown_at = period * len(shown), np.asarray(shown) + period / 2
    times = shown[0] + (np.arange(count) + 0.5) / count * seconds
    numbers = spread(count, len(pictures))
    pose = skeleton.resample(poses, shown_at, times)
    frames = [pictures[number] for number in numbers]
    return DecodedClip(key, side, seconds, times, numbers, shown_at[numbers], pose, frames)


def read_clips(
    recording: Recording, settings: StrokeFeatures, threads: int = 0
) -> Generator[DecodedClip | ExtractionFailure]:
    """One result per cut. Only the frames of clips under way are held. For `threads` see `Video.frames`."""
    unanswered = dict.fromkeys(recording.cuts)
    try:
        for result in _read(recording, settings, threads):
            del unanswered[result.key]
            yield result
    except UnreadableFileError as error:
        yield from (ExtractionFailure(key, str(error)) for key in unanswered)


def _read(
    recording: Recording, settings: StrokeFeatures, threads: int
) -> Generator[DecodedClip | ExtractionFailure]:
    video = recording.video or Video(recording.path, recording.name)
    poses = _pose_file(recording, video) if "pose" in recording.sidecars else None
    clips = []
    for key, cut in recording.cuts.items():
        try:
            clips.append(_choose_frames(key, cut, video, poses, settings.frames))
        except UnreadableFileError as error:
            yield ExtractionFailure(key, str(error))
    yield from _fill(clips, video, min(settings.picture_size, video.width, video.height), threads)


def _choose_frames(
    key: str, cut: StrokeCut, video: Video, poses: np.ndarray | None, count: int
) -> DecodedClip:
    if problem := cut.video_problem(video.frame_count):
        raise UnreadableFileError(video.name, problem)
    span = range(cut.begin, cut.end or video.frame_count)
    edges = video.timeline.times(np.arange(span.start, span.stop + 1))
    seconds, shown_at = edges[-1] - edges[0], (edges[:-1] + edges[1:]) / 2
    times = edges[0] + (np.arange(count) + 0.5) / count * seconds
    numbers = video.timeline.numbers(times).clip(span.start, span.stop - 1)
    pose = None
    if poses is not None:
        pose = skeleton.resample(poses[np.minimum(span, len(poses) - 1)], shown_at, times)
    shown_at = shown_at[numbers - span.start]
    decides = poses is not None and cut.side is None
    return DecodedClip(key, cut.side, seconds, times, numbers, shown_at, pose, pose_file_decides=decides)


def _fill(clips: list[DecodedClip], video: Video, short_side: int, threads: int) -> Generator[DecodedClip]:
    waiting = deque(sorted(clips, key=lambda clip: clip.numbers[-1]))
    uses = Counter(number for clip in clips for number in clip.numbers.tolist())
    del clips[:]  # A finished clip takes its frames with it.
    wanted, held = sorted(uses), {}
    with closing(video.frames(wanted, short_side, threads)) as frames:
        for latest, frame in zip(wanted, frames, strict=True):
            held[latest] = frame
            while waiting and waiting[0].numbers[-1] == latest:
                clip = waiting.popleft()
                for number in clip.numbers.tolist():
                    uses[number] -= 1
                    clip.frames.append(held[number] if uses[number] else held.pop(number))
                yield clip


def _pose_file(recording: Recording, video: Video) -> np.ndarray:
    name, size = f"The pose file of {recording.name}", (video.width, video.height)
    array = open_array(recording.sidecars["pose"], name, finite=False)
    info = pose_info(array)
    if info.problem:
        raise UnreadableFileError(name, info.problem)
    if problem := pose_problem(info, video.frame_count, size):
        raise UnreadableFileError(recording.name, problem)
    return keypoints(array, size if info.size else None)
