"""Turns routines into stored features: threads decode them while the caller's thread runs the encoders.

From video: `runs` float16 [runs, width], one token per run of the shared grid; `clips` int32 [clips, 15],
indices into `runs`; `starts` float32 [clips], in seconds from the cut's start; and, where there is sound,
`audio` float16 [clips, width]. For precomputed input see `_read_array`.
"""

import math
import os
import threading
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sidespin_models.encoders.batching import Batcher, TokenBuffer
from sidespin_models.encoders.cores import Cores
from sidespin_models.encoders.precision import Encoder, fastest_encoder
from sidespin_models.encoders.sound import sound_encoder
from sidespin_models.encoders.video import run_encoder
from sidespin_models.interface import Extracted, ExtractionFailure, Recording
from sidespin_models.media.audio import sound_windows
from sidespin_models.media.crops import centre_crops
from sidespin_models.media.info import UnreadableFileError
from sidespin_models.media.inspection import is_array, open_array
from sidespin_models.media.interleaving import interleave
from sidespin_models.media.video import Video
from sidespin_models.skating.sample import RoutineCut
from sidespin_models.skating.settings import SkatingFeatures

FRAME_RATE = 25
RUN_FRAMES = 8
RUNS_PER_CLIP = 15
CLIP_FRAMES = 125
CLIP_STRIDE = 50
CLIP_SECONDS = CLIP_FRAMES / FRAME_RATE

# An H100 has seven decoding engines, and two videos keep each of them busy.
_GPU_READERS = 14
_CPU_READERS = 2

_LARGEST_SHIFT = 0.3
"""How far fast decoding may move a frame, as a share of the time between two that are encoded."""
_SHRINKING_THAT_HIDES_BLOCKS = 6
_LONGEST_DRIFT_SECONDS = 11

# One such value in precomputed features would drown all others in training.
_LARGEST_VALUE, _OUTLIER_FACTOR = 1e12, 1e5
_LEAST_COMPARABLE = 0.1
"""The share of the values other than zero that must lie within that factor of the largest."""


@dataclass(frozen=True)
class ClipGrid:
    """The paper cuts 5 s clips, 2 s apart, into 15 runs of 8 frames. Here all runs lie on one grid and each
    clip takes the 15 nearest, so that overlapping clips share them: 6.25 runs per clip in place of 15.
    """

    frames: int
    """The routine's length at 25 frames a second."""
    clips: np.ndarray
    """int32 [clips, 15]: each clip's runs. A routine shorter than a clip repeats its last."""
    starts: np.ndarray
    """[clips]: seconds from the routine's start. The last clip is moved back to end with the routine."""

    @classmethod
    def covering(cls, seconds: float) -> Self:
        frames = max(1, math.ceil(seconds * FRAME_RATE - 1e-6))
        latest = max(0, frames - CLIP_FRAMES)
        starts = np.append(np.arange(0, latest, CLIP_STRIDE), latest)
        margin = (CLIP_FRAMES - RUNS_PER_CLIP * RUN_FRAMES) / 2
        first_runs = np.round((starts + margin) / RUN_FRAMES)
        clips = np.minimum(first_runs[:, None] + np.arange(RUNS_PER_CLIP), (frames - 1) // RUN_FRAMES)
        return cls(frames, clips.astype(np.int32), starts / FRAME_RATE)

    def frame_times(self, frames_per_run: int) -> np.ndarray:
        """[runs, frames_per_run]: seconds from the routine's start, spread evenly within each run."""
        step = RUN_FRAMES // frames_per_run
        frames = np.arange(step // 2, (self.clips.max() + 1) * RUN_FRAMES, step)
        return np.minimum(frames, self.frames - 1).reshape(-1, frames_per_run) / FRAME_RATE


@dataclass
class _RoutineTokens:
    """A cut's tokens, as they come back from the encoders."""

    key: str
    grid: ClipGrid
    runs: TokenBuffer
    audio: TokenBuffer
    audible: bool = False

    def extracted(self) -> Extracted:
        features = {
            "runs": self.runs.array,
            "clips": self.grid.clips,
            "starts": self.grid.starts.astype(np.float32),
        }
        if self.audible:
            features["audio"] = self.audio.array
        return Extracted(self.key, features)


@dataclass(frozen=True)
class _EncoderInput:
    """One run's pictures or one clip's sound, on its way to the encoder of that feature."""

    feature: str
    item: Tensor
    tokens: TokenBuffer


_Reader = Generator[_EncoderInput | _RoutineTokens | Extracted | ExtractionFailure]
"""A cut's encoder inputs and then the routine that they belong to, or a result that needs no encoder."""


class SkatingExtractor:
    """With no settings it takes precomputed features only, and loads no encoder."""

    def __init__(self, settings: SkatingFeatures | None, device: torch.device) -> None:
        self._settings = settings
        self._device = device
        gpu = device.type == "cuda"
        self._threads = min(_GPU_READERS, os.cpu_count() or 1) if gpu else _CPU_READERS
        self._encoders: dict[str, tuple[Encoder, int, bool]] = {}
        """By feature: the encoder, its batch size for one lane, and whether short batches are padded."""
        # Concurrent calls take turns at the encoders, which may be compiling, and fill the device's memory.
        self._encoding = threading.Lock()
        if settings is None:
            return
        frames = settings.frames_per_run
        build = partial(run_encoder, settings.video_encoder, frames, settings.size, device)
        encode = fastest_encoder("video encoder", build, device)
        self._encoders["runs"] = encode, 32 if gpu else 16 // frames, gpu
        if settings.sound_encoder:
            build = partial(sound_encoder, settings.sound_encoder, CLIP_SECONDS, device)
            encode = fastest_encoder("sound encoder", build, device)
            self._encoders["audio"] = encode, 64 if gpu else 2, False

    def extract(self, recordings: Iterable[Recording[RoutineCut]]) -> Iterator[Extracted | ExtractionFailure]:
        """Results come in the order they finish. A file must stay in place until its last one."""
        cores = Cores(self._device)
        with (
            cores.pool() as pool,
            ThreadPoolExecutor(self._threads) as opener,
            closing(interleave(self._readers(recordings, opener), self._threads, 64)) as arrivals,
        ):
            batchers = {
                feature: Batcher(encode, size, padded, cores.lanes, pool)
                for feature, (encode, size, padded) in self._encoders.items()
            }
            for arrival in arrivals:
                if isinstance(arrival, _EncoderInput):
                    with self._encoding:
                        batchers[arrival.feature].add(arrival.item, arrival.tokens)
                elif isinstance(arrival, _RoutineTokens):
                    with self._encoding:
                        for batcher in batchers.values():
                            batcher.flush()
                    yield arrival.extracted()
                else:
                    yield arrival

    def _readers(
        self, recordings: Iterable[Recording[RoutineCut]], opener: ThreadPoolExecutor
    ) -> Iterator[_Reader]:
        """One per cut. The cuts of a broadcast share one scan of its file."""
        for recording in recordings:
            if is_array(recording.name) or self._settings is None:
                for key, cut in recording.cuts.items():
                    yield _or_failure(key, _read_array(key, recording, cut))
            else:
                video = opener.submit(_open, recording)
                for key, cut in recording.cuts.items():
                    yield _or_failure(key, self._read_video(key, video, cut, self._settings))

    def _read_video(
        self, key: str, opening: Future[Video], cut: RoutineCut, settings: SkatingFeatures
    ) -> _Reader:
        video = opening.result()
        if problem := cut.video_problem(video.seconds):
            raise UnreadableFileError(video.name, problem)
        start, end = cut.start, min(cut.end or video.seconds, video.seconds)
        grid = ClipGrid.covering(end - start)
        numbers = video.timeline.numbers(start + grid.frame_times(settings.frames_per_run))
        deblock = True
        if settings.decodes_fast(min(video.width, video.height)):
            spacing = RUN_FRAMES / settings.frames_per_run / FRAME_RATE
            numbers = video.timeline.nearest_references(numbers, _LARGEST_SHIFT * spacing)
            deblock = _needs_deblocking(video, settings.size)
        routine = _RoutineTokens(key, grid, TokenBuffer(len(numbers)), TokenBuffer(len(grid.clips)))
        # The sound comes first, which keeps the encoders busy until the first pictures are decoded.
        if video.sound and settings.sound_encoder:
            with closing(sound_windows(video, start + grid.starts, CLIP_SECONDS, end)) as clips:
                for clip in clips:
                    routine.audible |= bool(clip.any())
                    yield _EncoderInput("audio", torch.from_numpy(clip), routine.audio)
        with closing(centre_crops(video, numbers, settings.size, self._device, deblock)) as runs:
            for run in runs:
                yield _EncoderInput("runs", run, routine.runs)
        yield routine


def _needs_deblocking(video: Video, size: int) -> bool:
    """Without it, faults add up from one keyframe to the next."""
    timeline = video.timeline
    drift = np.diff(timeline.keyframes, append=timeline.pts[-1]).max() * timeline.tick
    shrinking = min(video.width, video.height) / size
    return bool(shrinking < _SHRINKING_THAT_HIDES_BLOCKS or drift > _LONGEST_DRIFT_SECONDS)


def _open(recording: Recording) -> Video:
    return recording.video or Video(recording.path, recording.name)


def _read_array(key: str, recording: Recording, cut: RoutineCut) -> _Reader:
    """float32 `video` [clips, dim] or [clips, tokens, dim], and `audio` [clips, dim] if it lies beside it."""
    if not is_array(recording.name):
        raise UnreadableFileError(
            recording.name,
            "This model was trained on precomputed features, so it has no encoder for video. "
            "Give a .npy of the same features, or train on video.",
        )
    arrays = {"video": open_array(recording.path, recording.name)}
    if path := recording.sidecars.get("audio"):
        arrays["audio"] = open_array(path, f"{recording.name[: -len('.npy')]}.audio.npy")
    if problem := cut.features_problem(arrays["video"].shape, arrays["audio"].shape if path else None):
        raise UnreadableFileError(recording.name, problem)
    clips = min(map(len, arrays.values()))
    features = {role: np.array(array[:clips], np.float32, order="C") for role, array in arrays.items()}
    for role, values in features.items():
        sizes = np.abs(values)
        largest = float(sizes.max(initial=0))
        comparable = np.count_nonzero(sizes >= largest / _OUTLIER_FACTOR) / (np.count_nonzero(sizes) or 1)
        if largest > _LARGEST_VALUE or comparable < _LEAST_COMPARABLE:
            problem = f"The {role} features hold the value {largest:.3g}, far too large. Compute them again."
            raise UnreadableFileError(recording.name, problem)
    yield Extracted(key, features)


def _or_failure(key: str, reader: _Reader) -> _Reader:
    try:
        yield from reader
    except UnreadableFileError as error:
        yield ExtractionFailure(key, str(error))
