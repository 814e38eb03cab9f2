"""Streams a video's frames, chosen by time or by number, as a player would show them."""

import copy
import math
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import Self, TypeAlias, TypeVar

import av
import numpy as np
from av.container import InputContainer
from av.video.frame import PictureType
from av.video.reformatter import ColorPrimaries, Colorspace, ColorTrc, Interpolation, VideoReformatter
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
from sidespin_models.media.pieces import side_by_side, usable_cores

MAX_SIDE = 8192
MAX_ASPECT = 8
MAX_DAMAGED_SECONDS = 2.0

# These decoders can be told, packet by packet, to leave out a frame that no other depends on.
_SKIPPING_CODECS = ("h264", "hevc")

# A shorter piece would not repay its seek. Pieces wait in memory, so large pictures come from one decoder.
_PIECE_SECONDS, _PIECE_BYTES = 4.0, 16 * 2**20
_MOST_THREADS = 8

Frame = TypeVar("Frame")
Decoder: TypeAlias = Callable[[av.VideoStream, Iterator[av.Packet], np.ndarray], Iterator[tuple[int, Frame]]]
"""Takes packets from a keyframe on, and the pts needed. Yields pts and frames in the order shown."""

_UNSPECIFIED = 2
_HIGH_DYNAMIC_RANGE = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
_SMOOTH = Interpolation.BILINEAR | Interpolation.FULL_CHR_H_INT | Interpolation.ACCURATE_RND


@dataclass(frozen=True)
class Geometry:
    """How the stored picture is shown: stretched to square pixels, then transposed, then mirrored."""

    width: int
    height: int
    """As shown."""
    transposed: bool
    mirrored_axes: tuple[int, ...]
    """0 swaps top and bottom, 1 swaps left and right."""

    @classmethod
    def of(cls, frame: av.VideoFrame, pixel_aspect: float) -> Self:
        matrix = frame.side_data.get("DISPLAYMATRIX")
        # The matrix takes stored (x, y) to shown (a x + c y, b x + d y).
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
        width, height = max(1, round(frame.width * pixel_aspect)), frame.height
        transposed = abs(b) > abs(a)
        directions = (b, c) if transposed else (d, a)
        mirrored = tuple(axis for axis, direction in enumerate(directions) if direction < 0)
        return cls(height, width, True, mirrored) if transposed else cls(width, height, False, mirrored)

    def stored_size(self, short_side: int | None) -> tuple[int, int]:
        """The height and width to scale to before turning, so that the shorter one is `short_side`."""
        shortest = min(self.height, self.width)
        height, width = (side * (short_side or shortest) // shortest for side in (self.height, self.width))
        return (width, height) if self.transposed else (height, width)


def is_high_dynamic_range(frame: av.VideoFrame) -> bool:
    return frame.color_trc in _HIGH_DYNAMIC_RANGE


def assumed_matrix(frame: av.VideoFrame) -> Colorspace | None:
    """The colour matrix that players take for a frame that names none."""
    if frame.colorspace != _UNSPECIFIED:
        return None
    return Colorspace.ITU709 if max(frame.width, frame.height) >= 1280 else Colorspace.ITU601


class PictureConverter:
    """Keeps FFmpeg's scaler from one frame to the next. Use one per thread."""

    def __init__(self, geometry: Geometry, short_side: int | None) -> None:
        self._geometry = geometry
        self._height, self._width = geometry.stored_size(short_side)
        self._scaler = VideoReformatter()
        self._field_filters: dict[tuple[int, int, str], av.filter.Graph] = {}

    def __call__(self, frame: av.VideoFrame) -> np.ndarray:
        """[height, width, 3] uint8."""
        matrix = assumed_matrix(frame)
        tone_map = is_high_dynamic_range(frame)
        source = self._top_field(frame) if frame.interlaced_frame else frame
        # FFmpeg writes planes twice as fast, and gives the same pixels if it clearly shrinks the picture.
        planar = source.height > 1.1 * self._height and not tone_map
        picture = self._scaler.reformat(
            source,
            self._width,
            self._height,
            "gbrp" if planar else "rgb24",
            src_colorspace=matrix,
            interpolation=_SMOOTH,
            dst_color_trc=ColorTrc.BT709 if tone_map else None,
            dst_color_primaries=ColorPrimaries.BT709 if tone_map else None,
            threads=1,
        ).to_ndarray()
        if self._geometry.transposed:
            picture = picture.swapaxes(0, 1)
        return np.ascontiguousarray(np.flip(picture, self._geometry.mirrored_axes))

    def _top_field(self, frame: av.VideoFrame) -> av.VideoFrame:
        """The two fields show two moments, and together they comb whatever moves."""
        layout = (frame.width, frame.height, frame.format.name)
        if layout not in self._field_filters:
            graph = self._field_filters[layout] = av.filter.Graph()
            source = graph.add_buffer(
                width=frame.width, height=frame.height, format=frame.format, time_base=frame.time_base
            )
            graph.link_nodes(source, graph.add("field", "top"), graph.add("buffersink")).configure()
        self._field_filters[layout].vpush(frame)
        return self._field_filters[layout].vpull()


class Video:
    """A checked video file. Creating one reads through the file once; it then holds nothing open.

    Times are seconds from the first frame. Raises UnreadableFileError if the file is at fault.
    """

    IN_PROCESS = True
    """Whether its frames may be decoded in this process, and so on the GPU."""

    def __init__(self, path: Path, name: str) -> None:
        self.path = path
        self.name = name
        self.damaged: set[int] = set()
        """The pts of the frames so far decoded that have a fault, are built on one that has, or are lost."""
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
            ticks = stream.duration if "mp4" in container.format.name else 0
            self.timeline = scan_timeline(container, stream, name)
            self.declared_seconds = (ticks or 0) * self.timeline.tick
            """An MP4's length by its header; 0 for other formats."""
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

    def frames_at(self, times: ArrayLike, short_side: int | None = None) -> Iterator[np.ndarray]:
        """The picture on screen at each of these increasing times. See `frames`."""
        return self.frames(self.timeline.numbers(times), short_side)

    def frames(
        self, numbers: ArrayLike, short_side: int | None = None, threads: int = 0, deblock: bool = True
    ) -> Generator[np.ndarray]:
        """One [height, width, 3] RGB uint8 picture per frame number, seeking over gaps.

        Numbers may repeat, which yields one array again, but not decrease. A damaged frame is replaced by
        a neighbour. `threads` is for all decoders together; 0 is one per core. Without `deblock`, H.264 skips
        its deblocking filter, which leaves faults that only a much smaller picture hides.
        """
        wanted, cores = _increasing(numbers), min(threads or usable_cores(), _MOST_THREADS)
        pieces = self.timeline.pieces(wanted, _PIECE_SECONDS)
        picture_bytes = 3 * math.prod(self.geometry.stored_size(short_side))
        lanes, done = min(cores, len(pieces)), 0
        if lanes > 1 and max(map(len, pieces)) * picture_bytes <= _PIECE_BYTES:
            intact = partial(self._intact_pictures, short_side, cores // lanes, deblock)
            with suppress(UnreadableFileError), closing(side_by_side(intact, pieces, lanes)) as finished:
                for pictures in finished:
                    yield from pictures
                    done += 1
                return
        # A decoder hides damage with what it has seen before, so it goes over the last good piece again.
        again = len(pieces[done - 1]) if done else 0
        rest = np.concatenate(pieces[max(done - 1, 0) :])
        with closing(self._pictures(short_side, threads, deblock, rest)) as remaining:
            yield from islice(remaining, again, None)

    def _intact_pictures(
        self, short_side: int | None, threads: int, deblock: bool, numbers: np.ndarray
    ) -> Generator[np.ndarray]:
        video = copy.copy(self)
        video.damaged = set()
        with closing(video._pictures(short_side, threads, deblock, numbers, intact=True)) as pictures:
            for picture in pictures:
                if video.damaged:
                    raise UnreadableFileError(self.name, "The picture is damaged.")
                yield picture

    def _pictures(
        self, short_side: int | None, threads: int, deblock: bool, numbers: np.ndarray, intact: bool = False
    ) -> Generator[np.ndarray]:
        convert = PictureConverter(self.geometry, short_side)
        skipping = self.codec in _SKIPPING_CODECS and not (
            self.timeline.decode_order or self.timeline.spliced or self.first_frame.interlaced_frame
        )

        def decoder(
            stream: av.VideoStream, packets: Iterator[av.Packet], needed: np.ndarray
        ) -> Iterator[tuple[int, av.VideoFrame]]:
            fed = _up_to_next_keyframe(packets, needed) if intact else packets
            return self._decode(stream, fed, needed, threads, skipping, deblock)

        with closing(self.choose(numbers, decoder)) as frames:
            previous = None
            for frame in frames:
                if frame is not previous:
                    previous, picture = frame, self._converted(frame, convert)
                yield picture

    def choose(self, numbers: ArrayLike, decoder: Decoder[Frame]) -> Generator[Frame]:
        """One of the decoder's frames per number. Every decoder goes through here, and so picks alike."""
        wanted, timeline = _increasing(numbers), self.timeline
        if not wanted.size:
            return
        with open_container(self.path, self.name) as container:
            stream = picture_stream(container, self.name)
            for keyframe, section in timeline.sections(wanted):
                packets = _packets_from(container, stream, timeline, keyframe)
                decoded = _numbered(decoder(stream, packets, timeline.pts[section]), timeline)
                before, after = None, next(decoded, None)
                for number in section:
                    while after is not None and after[0] < number:
                        before, after = after, next(decoded, None)
                    yield self._nearest(number, [pair for pair in (before, after) if pair])

    def _decode(
        self,
        stream: av.VideoStream,
        packets: Iterator[av.Packet],
        needed: np.ndarray,
        threads: int = 1,
        skipping: bool = False,
        deblock: bool = True,
    ) -> Iterator[tuple[int, av.VideoFrame]]:
        if not stream.codec_context.is_open:
            stream.thread_type = "AUTO"
            stream.thread_count = threads
            if not deblock and self.codec == "h264":
                stream.codec_context.options = {"skip_loop_filter": "all"}
        counted, spreading, older = iter(self.timeline.pts), False, 0
        for packet in packets:
            if skipping and packet.pts is not None:
                stream.codec_context.skip_frame = "DEFAULT" if is_among(packet.pts, needed) else "NONREF"
            frames = decode_tolerantly(stream, packet)
            if frames is None:
                # The frames that the decoder holds back for reordering are older than the fault.
                spreading, older = True, stream.codec_context.reorder_depth
            for frame in frames or []:
                # Damage lasts until a keyframe, except that little is built on a B-frame.
                spreading, older = spreading and (older > 0 or not frame.key_frame), older - 1
                spreading |= frame.is_corrupt and frame.pict_type != PictureType.B
                timestamp = next(counted, None) if self.timeline.decode_order else frame.pts
                if timestamp is not None and is_among(timestamp, self.timeline.pts):
                    if spreading or frame.is_corrupt:
                        self.damaged.add(int(timestamp))
                    yield timestamp, frame

    def _nearest(self, number: int, candidates: list[tuple[int, Frame]]) -> Frame:
        pts, tick = self.timeline.pts, self.timeline.tick
        if candidates:
            found, frame = min(
                candidates, key=lambda pair: (abs(pts[pair[0]] - pts[number]), pair[0] != number)
            )
            # A single gap is no damage: an interlaced frame may be stored as two packets.
            if abs(found - number) > 1:
                self.damaged.add(int(pts[number]))
            if abs(pts[found] - pts[number]) * tick <= MAX_DAMAGED_SECONDS:
                return frame
        second = pts[number] * tick - self.timeline.origin
        raise UnreadableFileError(
            self.name, f"The picture cannot be decoded around second {second:.0f}. Copy or export it again."
        )

    def _converted(self, frame: av.VideoFrame, convert: PictureConverter) -> np.ndarray:
        try:
            return convert(frame)
        except av.FFmpegError as error:
            problem = "The video's colours cannot be converted to RGB. Export it as H.264."
            raise UnreadableFileError(self.name, problem) from error


def _increasing(numbers: ArrayLike) -> np.ndarray:
    wanted = np.asarray(numbers, dtype=np.int64)
    if np.any(np.diff(wanted) < 0):
        raise ValueError("Frames must be asked for in increasing order.")
    return wanted


def _numbered(decoded: Iterator[tuple[int, Frame]], timeline: Timeline) -> Iterator[tuple[int, Frame]]:
    """Each frame with its number in place of its pts. Those that share a pts are counted as they come."""
    pts = timeline.pts
    if timeline.spliced:
        yield from zip(range(len(pts)), (frame for _, frame in decoded), strict=False)
        return
    for timestamp, frames in groupby(decoded, lambda pair: pair[0]):
        first, stop = pts.searchsorted(timestamp), pts.searchsorted(timestamp, side="right")
        for number, (_, frame) in zip(range(first, stop), frames, strict=False):
            yield number, frame


def _up_to_next_keyframe(packets: Iterator[av.Packet], needed: np.ndarray) -> Iterator[av.Packet]:
    """A decoder holds frames back until it gets more, and a flush is cheaper than a keyframe."""
    missing = set(needed.tolist())
    for packet in packets:
        if packet.is_keyframe and not missing:
            flush = av.Packet()
            flush.time_base = packet.time_base
            yield flush
            return
        missing.discard(packet.pts)
        yield packet


def _packets_from(
    container: InputContainer, stream: av.VideoStream, timeline: Timeline, keyframe: int
) -> Iterator[av.Packet]:
    """The stream's packets from that keyframe on, ending with the empty one that flushes a decoder."""
    if keyframe > timeline.keyframes[0]:
        # Some formats seek by decoding time, which runs ahead of the pts. Landing early is cheap.
        early = max(keyframe - round(1 / timeline.tick), int(timeline.keyframes[0]))
        container.seek(early, stream=stream)
    packets = demux(container, stream)
    for packet in packets:
        timestamp = pts_of(packet, timeline.decode_order)
        if packet.is_keyframe and timestamp is not None and timestamp >= keyframe:
            yield packet
            yield from packets
