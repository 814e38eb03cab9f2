"""Streams a video's frames, chosen by time or by number, as a player would show them."""

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TypeAlias, TypeVar

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import ArrayLike

from sidespin_models.media.container import (
    Timeline,
    decode_tolerantly,
    demux,
    is_among,
    open_container,
    picture_stream,
    pts_of,
    scan_timeline,
    sound_stream,
)
from sidespin_models.media.info import UnreadableFileError
from sidespin_models.media.picture import Geometry, PictureConverter

MAX_SIDE = 8192
MAX_ASPECT = 8
MAX_DAMAGED_SECONDS = 2.0

# These decoders can be told, packet by packet, to leave out a frame that no other depends on.
_SKIPPING_CODECS = ("h264", "hevc")

Frame = TypeVar("Frame")
Decoder: TypeAlias = Callable[[av.VideoStream, Iterator[av.Packet], np.ndarray], Iterator[tuple[int, Frame]]]
"""Takes packets from a keyframe on, and the stamps needed. Yields stamps and frames in the order shown."""


class Video:
    """A checked video file. Creating one reads through the file once; it then holds nothing open.

    Times are seconds from the first frame. Raises Unreadable, an InputError, if the file is at fault.
    """

    def __init__(self, path: Path, name: str) -> None:
        self.path = path
        self.name = name
        with open_container(path, name) as container:
            stream = picture_stream(container, name)
            if max(stream.width, stream.height) > MAX_SIDE:
                raise UnreadableFileError(
                    name,
                    f"The picture is {stream.width}x{stream.height}, and the limit is {MAX_SIDE} a side. "
                    "Export it smaller.",
                )
            self.sound = sound_stream(container) is not None
            self.codec = stream.codec_context.codec.canonical_name
            self.timeline = scan_timeline(container, stream, name)
            pixel_aspect = float(stream.sample_aspect_ratio or 1)
        [self.first_frame] = self.choose([0], self._decode)
        self.geometry = Geometry.of(self.first_frame, pixel_aspect)
        if not 1 / MAX_ASPECT <= self.width / self.height <= MAX_ASPECT:
            raise UnreadableFileError(
                name,
                f"The picture is shown at {self.width}x{self.height}, and one side may be at most "
                f"{MAX_ASPECT} times the other. Export it with square pixels.",
            )

    @property
    def seconds(self) -> float:
        return self.timeline.seconds

    @property
    def frame_count(self) -> int:
        return len(self.timeline.pts)

    @property
    def width(self) -> int:
        return self.geometry.width

    @property
    def height(self) -> int:
        return self.geometry.height

    def times_at_rate(self, rate: float, start: float = 0.0, end: float | None = None) -> np.ndarray:
        """`rate` times a second from `start`, up to but without `end` or the video's end."""
        end = self.seconds if end is None else min(end, self.seconds)
        return start + np.arange(math.ceil((end - start) * rate - 1e-6)) / rate

    def frames_at(self, times: ArrayLike, short_side: int | None = None) -> Iterator[np.ndarray]:
        """The picture on screen at each of these increasing times. See `frames`."""
        return self.frames(self.timeline.numbers(times), short_side)

    def frames(
        self, numbers: ArrayLike, short_side: int | None = None, threads: int = 0
    ) -> Generator[np.ndarray]:
        """One [height, width, 3] RGB uint8 picture per frame number, in one pass that seeks over gaps.

        Numbers may repeat, which yields one array again, but not decrease. A damaged frame is replaced by
        a neighbour. `threads` is the decoder's; 0 is one per core.
        """
        convert = PictureConverter(self.geometry, short_side)
        skipping = self.codec in _SKIPPING_CODECS and not (
            self.timeline.decode_order or self.first_frame.interlaced_frame
        )
        with closing(
            self.choose(numbers, partial(self._decode, threads=threads, skipping=skipping))
        ) as frames:
            previous = None
            for frame in frames:
                if frame is not previous:
                    previous, picture = frame, self._converted(frame, convert)
                yield picture

    def choose(self, numbers: ArrayLike, decoder: Decoder[Frame]) -> Generator[Frame]:
        """One of the decoder's frames per number. Every decoder goes through here, and so picks alike."""
        wanted = self.timeline.pts[np.asarray(numbers, dtype=np.int64)]
        if np.any(np.diff(wanted) < 0):
            raise ValueError("Frames must be asked for in increasing order.")
        if not wanted.size:
            return
        with open_container(self.path, self.name) as container:
            stream = picture_stream(container, self.name)
            for keyframe, pts in self.timeline.sections(wanted):
                decoded = decoder(stream, _packets_from(container, stream, self.timeline, keyframe), pts)
                before, after = None, next(decoded, None)
                for timestamp in pts:
                    while after is not None and after[0] < timestamp:
                        before, after = after, next(decoded, None)
                    yield self._nearest(timestamp, [pair for pair in (before, after) if pair])

    def _decode(
        self,
        stream: av.VideoStream,
        packets: Iterator[av.Packet],
        needed: np.ndarray,
        threads: int = 1,
        skipping: bool = False,
    ) -> Iterator[tuple[int, av.VideoFrame]]:
        if not stream.codec_context.is_open:
            stream.thread_type = "AUTO"
            stream.thread_count = threads
        counted = iter(self.timeline.pts)
        for packet in packets:
            if skipping and packet.pts is not None:
                stream.codec_context.skip_frame = "DEFAULT" if is_among(packet.pts, needed) else "NONREF"
            for frame in decode_tolerantly(stream, packet):
                timestamp = next(counted, None) if self.timeline.decode_order else frame.pts
                if timestamp is not None and is_among(timestamp, self.timeline.pts):
                    yield timestamp, frame

    def _nearest(self, timestamp: int, candidates: list[tuple[int, Frame]]) -> Frame:
        if candidates:
            found, frame = min(candidates, key=lambda pair: abs(pair[0] - timestamp))
            if abs(found - timestamp) * self.timeline.tick <= MAX_DAMAGED_SECONDS:
                return frame
        second = timestamp * self.timeline.tick - self.timeline.origin
        raise UnreadableFileError(
            self.name, f"The picture cannot be decoded around second {second:.0f}. Copy or export it again."
        )

    def _converted(self, frame: av.VideoFrame, convert: PictureConverter) -> np.ndarray:
        try:
            return convert(frame)
        except av.FFmpegError as error:
            problem = "The video's colours cannot be converted to RGB. Export it as H.264."
            raise UnreadableFileError(self.name, problem) from error


def _packets_from(
    container: InputContainer, stream: av.VideoStream, timeline: Timeline, keyframe: int
) -> Iterator[av.Packet]:
    """The stream's packets from that keyframe on, ending with the empty one that flushes a decoder."""
    if keyframe > timeline.keyframes[0]:
        # Some formats seek by decoding time, which runs ahead of the stamps. Landing early is cheap.
        early = max(keyframe - round(1 / timeline.tick), int(timeline.keyframes[0]))
        container.seek(early, stream=stream)
    packets = demux(container, stream)
    for packet in packets:
        timestamp = pts_of(packet, timeline.decode_order)
        if packet.is_keyframe and timestamp is not None and timestamp >= keyframe:
            yield packet
            yield from packets
