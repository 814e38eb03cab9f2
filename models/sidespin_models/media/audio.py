"""Streams a video's sound as 16 kHz mono, on the picture's clock."""

from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import groupby

import av
import numpy as np

from sidespin_models.media.container import decode_tolerantly, demux, open_container, sound_stream
from sidespin_models.media.info import UnreadableFileError
from sidespin_models.media.video import Video

SAMPLE_RATE = 16_000

# Timestamps are rounded, so a block that is this close to where the last one ended simply follows it.
_JITTER = SAMPLE_RATE // 50


def sound_blocks(video: Video, start: float, end: float) -> Generator[np.ndarray]:
    """float32 blocks in [-1, 1] that fill `start` to `end` exactly, with silence where there is no sound."""
    length = round((end - start) * SAMPLE_RATE)
    done = 0
    with closing(_placed_blocks(video, start)) as blocks:
        for position, block in blocks:
            if position >= length:
                break
            if done and abs(position - done) <= _JITTER:
                position = done
            yield from _silence(position - done)
            done = max(done, position)
            block = block[done - position : length - position]
            done += len(block)
            yield block
    yield from _silence(length - done)


def sound_windows(video: Video, starts: np.ndarray, seconds: float, end: float) -> Generator[np.ndarray]:
    """`seconds` of sound from each increasing start, decoded once. What lies after `end` is silence."""
    length = round(seconds * SAMPLE_RATE)
    kept, kept_from = np.zeros(0, np.float32), 0
    with closing(sound_blocks(video, starts[0], end)) as blocks:
        for first in np.round((starts - starts[0]) * SAMPLE_RATE).astype(int):
            parts, reached = [kept], kept_from + len(kept)
            while reached < first + length and (block := next(blocks, None)) is not None:
                parts.append(block)
                reached += len(block)
            kept, kept_from = np.concatenate(parts)[first - kept_from :], first
            yield np.pad(kept[:length], (0, max(0, length - len(kept))))


def damaged_share(video: Video, start: float, end: float) -> float:
    """The share of the sound's packets between these times that cannot be decoded."""
    origin, failed = video.timeline.origin, []
    with open_container(video.path, video.name) as container:
        stream = sound_stream(container)
        assert stream and stream.time_base
        if start > 2 and not video.timeline.spliced:
            container.seek(round((origin + start - 2) * av.time_base))
        for packet in demux(container, stream):
            time = float((packet.pts or 0) * stream.time_base) - origin
            if time > end:
                break
            fails = decode_tolerantly(stream, packet) is None
            if time > start:
                failed.append(fails)
    return float(np.mean(failed)) if failed else 0.0


def _silence(samples: int) -> Iterator[np.ndarray]:
    for done in range(0, samples, SAMPLE_RATE):
        yield np.zeros(min(SAMPLE_RATE, samples - done), np.float32)


def _placed_blocks(video: Video, start: float) -> Generator[tuple[int, np.ndarray]]:
    """Each block with its first sample's distance from `start`."""
    zero = video.timeline.origin + start
    with open_container(video.path, video.name) as container:
        stream = sound_stream(container)
        if stream is None:
            return
        if start > 2 and not video.timeline.spliced:
            # Sound may be stored a little ahead of its picture, and a decoder needs a run-up.
            container.seek(round((zero - 2) * av.time_base))
        packets = demux(container, stream)
        frames = (frame for packet in packets for frame in decode_tolerantly(stream, packet) or [])
        try:
            for frame in _mono(frames):
                if frame.time is not None:
                    samples = frame.to_ndarray()[0].astype(np.float32) / 32768
                    yield round((frame.time - zero) * SAMPLE_RATE), samples
        except av.FFmpegError as error:
            problem = "The sound cannot be mixed down to one channel. Export the video with stereo sound."
            raise UnreadableFileError(video.name, problem) from error


def _mono(frames: Iterator[av.AudioFrame]) -> Iterator[av.AudioFrame]:
    # Broadcasts switch between stereo and 5.1, and a resampler takes one layout only.
    for _, alike in groupby(frames, lambda frame: (frame.format.name, frame.layout.name, frame.sample_rate)):
        # For integer samples FFmpeg scales the downmix so that it cannot clip.
        resampler = av.AudioResampler("s16", "mono", SAMPLE_RATE)
        for frame in alike:
            yield from resampler.resample(frame)
        yield from resampler.resample(None)
