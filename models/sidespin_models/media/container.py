"""Opens a user's video, and finds when each frame is shown, without decoding and alike for every decoder.

FFmpeg gets to see that one file and nothing else.
"""

import errno
import io
import math
from array import array
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition, Stream
from numpy.typing import ArrayLike

from sidespin_models.media.frame_roles import FrameRole, RoleReader
from sidespin_models.media.info import UnreadableFileError

# Playlists and scripts (HLS, DASH, concat) are left out: they name other files and URLs.
FORMATS = "mov,matroska,avi,mpegts,mpeg,mxf,asf,flv,ogg,dv"

_NOT_A_VIDEO = (
    "The file is not a video that can be read, or its upload was cut short. "
    "Copy it again, or export it as MP4, MOV, MKV, WebM, AVI, MPEG-TS or MXF."
)
MAX_HOURS = 24
MAX_GAP_SECONDS = 10
"""The longest that one frame may stay on screen."""

# Matroska rounds timestamps to milliseconds, which must not turn a frame into the one before it.
_ROUNDING = 1e-3
_MISSING_SECONDS = 0.5
_VP8_SHOWN = 0x10
_DECLARE_LENGTH = ("matroska,webm", "avi", "flv", "mxf")
_TOO_LONG = f"The video is longer than {MAX_HOURS} hours. Split it into shorter files."
_JUMPS_BACK = (
    "The video's clock jumps back, as when recordings are joined end to end. "
    "Encode it again with: ffmpeg -i IN OUT.mp4"
)
_TRUNCATED = "The video is truncated: it ends before its header says it does. Copy it again."


class _File(io.FileIO):
    def seek(self, position: int, whence: int = 0, /) -> int:
        """A damaged index may ask for an impossible position. That is for FFmpeg to deal with."""
        try:
            return super().seek(position, whence)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            return -errno.EINVAL


@contextmanager
def open_container(path: Path, name: str) -> Iterator[InputContainer]:
    """Inside the block, FFmpeg's errors become UnreadableFileError.

    Python does the reading, because FFmpeg reports some damaged files with the error of a failing disk.
    """
    options = {"format_whitelist": FORMATS, "protocol_whitelist": "none"}
    try:
        with _File(path) as file:
            if path.stat().st_size == 0:
                raise UnreadableFileError(name, "The file is empty. Copy it again.")
            with av.open(
                file, "r", container_options=options, metadata_errors="replace", buffer_size=1 << 18
            ) as container:
                yield container
    except av.FFmpegError as error:
        raise UnreadableFileError(name, _NOT_A_VIDEO) from error


def picture_stream(container: InputContainer, name: str) -> av.VideoStream:
    """The stream that a player would show."""
    stream = container.streams.best("video")
    if not isinstance(stream, av.VideoStream) or stream.disposition & Disposition.attached_pic:
        raise UnreadableFileError(name, "The file has no moving picture. Give the video itself.")
    if stream.codec_context is None:
        raise UnreadableFileError(name, "The video's codec cannot be decoded. Export it as H.264.")
    return stream


def sound_stream(container: InputContainer) -> av.AudioStream | None:
    """The stream that a player would play, if it can be decoded."""
    stream = container.streams.best("audio")
    if isinstance(stream, av.AudioStream) and stream.codec_context is not None:
        return stream
    return None


def demux(container: InputContainer, *streams: Stream) -> Iterator[av.Packet]:
    """The packets of these streams, or of all, and then an empty one for each, which flushes its decoder."""
    # After those, PyAV trips over any stream that appeared in mid-file, as happens in broadcasts.
    with suppress(IndexError):
        yield from container.demux(*streams)


def decode_tolerantly(stream: av.VideoStream | av.AudioStream, packet: av.Packet) -> list | None:
    """A damaged packet gives None, and the decoder goes on with the next."""
    try:
        return stream.decode(packet)
    except av.FFmpegError:
        return None


def _no_frames() -> np.ndarray:
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class Timeline:
    name: str
    pts: np.ndarray
    """[frames] int64, in order, in the stream's ticks. Neighbours may be equal."""
    keyframes: np.ndarray
    """The pts at which decoding can begin."""
    tick: float
    """Seconds per tick."""
    seconds: float
    """From the start of the first frame to the end of the last."""
    decode_order: bool
    """An AVI with B-frames numbers them in the order stored, so they are counted from the start instead."""
    spliced: bool = False
    """An edit plays several pieces. Their timestamps may overlap, so frames are counted from the start."""
    reading: int = 1
    """See `MediaInfo.reading`."""
    refreshes: np.ndarray = field(default_factory=_no_frames)
    """The pts of the keyframes that are known to need nothing before them."""
    disposable: np.ndarray = field(default_factory=_no_frames)
    """The pts of the frames that are known to be needed by no other."""

    def as_json(self) -> dict[str, Any]:
        return {name: x.tolist() if isinstance(x, np.ndarray) else x for name, x in asdict(self).items()}

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        fields: dict[str, Any] = {
            name: np.array(x, np.int64) if isinstance(x, list) else x for name, x in values.items()
        }
        return cls(**fields)

    @cached_property
    def _begins(self) -> np.ndarray:
        """[frames], in ticks from the first. Frames that share a timestamp share its time on screen."""
        ticks = self.pts - self.pts[0]
        distinct, firsts = np.unique(ticks, return_index=True)
        if len(distinct) == len(ticks):
            return ticks
        return np.interp(range(len(ticks)), [*firsts, len(ticks)], [*distinct, self.seconds / self.tick])

    @property
    def origin(self) -> float:
        """The file's own clock at the first frame, in seconds."""
        return float(self.pts[0]) * self.tick

    def times(self, numbers: ArrayLike) -> np.ndarray:
        """When these frames begin, in seconds from the first. One past the last frame is the video's end."""
        numbers = np.asarray(numbers, dtype=np.int64)
        begins = self._begins.take(numbers, mode="clip") * self.tick
        return np.where(numbers < len(self.pts), begins, self.seconds)

    def numbers(self, times: ArrayLike) -> np.ndarray:
        """The frames on screen at these times. Outside the video, its first or last frame."""
        times = np.clip(np.asarray(times, dtype=np.float64), 0, self.seconds)
        numbers = np.searchsorted(self._begins, (times + _ROUNDING) / self.tick, side="right") - 1
        begins = self.times(numbers)
        if (frozen := begins[times - begins > MAX_GAP_SECONDS]).size:
            raise UnreadableFileError(
                self.name,
                f"The video has no picture for more than {MAX_GAP_SECONDS} s after second {frozen[0]:.0f}: "
                "it is damaged, or the recording paused. Export it again, or leave that part out.",
            )
        return numbers

    def nearest_references(self, numbers: np.ndarray, reach: float) -> np.ndarray:
        """Exchange each disposable frame for the nearest that has to be decoded anyway.

        It stays unless one lies within `reach` seconds, and between the first and the last of `numbers`.
        """
        frames = np.arange(numbers.min(), numbers.max() + 1)
        references = frames[~np.isin(self.pts[frames], self.disposable)]
        if not references.size:
            return numbers
        after = references.searchsorted(numbers)
        earlier, later = (references.take(place, mode="clip") for place in (after - 1, after))
        back, on = (np.abs(self.times(each) - self.times(numbers)) for each in (earlier, later))
        nearest = np.where(back <= on + 1.5 * _ROUNDING, earlier, later)
        return np.where((on > 0) & (np.minimum(back, on) <= reach), nearest, numbers)

    def pieces(self, numbers: np.ndarray, seconds: float) -> list[np.ndarray]:
        """Split increasing frame numbers at refreshes, into parts that begin at least `seconds` apart."""
        wanted, starts = self.pts[numbers], [0]
        for place in np.unique(wanted.searchsorted(self.refreshes)).tolist():
            if place < len(wanted) and (wanted[place] - wanted[starts[-1]]) * self.tick >= seconds:
                starts.append(place)
        return np.split(numbers, starts[1:])

    def clock(self) -> list[tuple[int, float]]:
        """See `MediaInfo.clock`."""
        times = self.times(np.arange(len(self.pts) + 1))
        changes = np.flatnonzero(np.abs(np.diff(times, 2)) > 1.5 * _ROUNDING) + 1
        numbers = np.unique(np.r_[changes, 0 : len(self.pts) : 1000, len(self.pts)])
        return list(zip(numbers.tolist(), times[numbers].round(6).tolist(), strict=True))

    def sections(self, numbers: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """Split increasing frame numbers where seeking beats decoding on: each part with its keyframe."""
        wanted = self.pts[numbers]
        keyframes = self.keyframes[np.searchsorted(self.keyframes, wanted, side="right") - 1]
        jumps = np.flatnonzero((keyframes[1:] - wanted[:-1]) * self.tick > 1.0) + 1
        return list(zip(keyframes[np.r_[0, jumps]].tolist(), np.split(numbers, jumps), strict=True))


def is_among(timestamp: int, increasing: np.ndarray) -> bool:
    return bool(increasing.take(increasing.searchsorted(timestamp), mode="clip") == timestamp)


def pts_of(packet: av.Packet, decode_order: bool) -> int | None:
    return packet.dts if decode_order or packet.pts is None else packet.pts


def scan_timeline(container: InputContainer, stream: av.VideoStream, name: str) -> Timeline:
    """Read every packet's header, since a file's own header may lack the length or be wrong about it."""
    assert stream.time_base is not None
    tick = float(stream.time_base)
    is_avi = container.format.name == "avi"
    decode_order = is_avi and stream.codec_context.has_b_frames
    declared = stream.frames * tick if is_avi else (container.duration or 0) / av.time_base
    if declared > MAX_HOURS * 3600 + max(container.start_time or 0, 0) / av.time_base:
        raise UnreadableFileError(name, _TOO_LONG)
    if _index_passes_end(container, stream):
        raise UnreadableFileError(name, _TRUNCATED)

    pts, keyframes, hidden = array("q"), array("q"), array("q")
    role_of, by_role = RoleReader(stream), {role: array("q") for role in FrameRole}
    ends: dict[int, int] = {}
    shown_end = latest_keyframe = -math.inf
    for packet in demux(container):
        timestamp = pts_of(packet, decode_order)
        if timestamp is None or not packet.size:
            continue
        index, end = packet.stream_index, timestamp + (packet.duration or 0)
        ends[index] = max(ends.get(index, timestamp), end)
        if index != stream.index:
            continue
        if packet.is_keyframe:
            keyframes.append(timestamp)
        if packet.is_discard:
            hidden.append(timestamp)
            continue
        if packet.is_keyframe:
            if timestamp < latest_keyframe:
                raise UnreadableFileError(name, _JUMPS_BACK)
            latest_keyframe = timestamp
        # A recording may begin between keyframes.
        if keyframes and timestamp >= keyframes[0] and _gives_picture(stream, packet):
            pts.append(timestamp)
            by_role[role_of(packet)].append(timestamp)
            shown_end = max(shown_end, end)
    shown = np.sort(_without_strays(np.asarray(pts), MAX_GAP_SECONDS / tick))
    if not shown.size:
        raise UnreadableFileError(name, "The video holds no complete picture. Copy or export it again.")

    found = max(float(end * (container.streams[index].time_base or 0)) for index, end in ends.items())
    if declared - found > _MISSING_SECONDS and container.format.name in _DECLARE_LENGTH:
        raise UnreadableFileError(name, _TRUNCATED)
    last_seconds = float(shown_end - shown[-1]) * tick
    if not 0 < last_seconds < MAX_GAP_SECONDS:
        last_seconds = 1 / float(stream.guessed_rate or 25)
    seconds = float(shown[-1] - shown[0]) * tick + last_seconds
    if seconds > MAX_HOURS * 3600:
        raise UnreadableFileError(name, _TOO_LONG)

    repeated = shown[1:][np.diff(shown) == 0]
    spliced = any(shown[0] <= timestamp <= shown[-1] for timestamp in hidden)
    hides_end = shown_end < ends[stream.index] < shown[-1] + MAX_GAP_SECONDS / tick
    # From a keyframe that shares its timestamp, the frames that do could not be counted.
    later = np.asarray(keyframes[1:], np.int64)
    later = later[:0] if decode_order or spliced else later[~np.isin(later, repeated) & (later <= shown[-1])]
    reading = 2 if repeated.size or hides_end else 1
    timeline = Timeline(
        name, shown, np.r_[keyframes[0], later], tick, seconds, decode_order, spliced, reading
    )
    if decode_order or spliced or repeated.size:  # A timestamp does not name one frame.
        return timeline
    refreshes = np.intersect1d(by_role[FrameRole.REFRESH], later)
    return replace(timeline, refreshes=refreshes, disposable=np.asarray(by_role[FrameRole.DISPOSABLE]))


def _gives_picture(stream: av.VideoStream, packet: av.Packet) -> bool:
    """VP8 stores frames that are only predicted from in packets of their own."""
    return stream.codec_context.name != "vp8" or bool(bytes(packet)[0] & _VP8_SHOWN)


def _without_strays(pts: np.ndarray, gap: float) -> np.ndarray:
    """A timestamp that is far from both its neighbours in the file is damaged."""
    if len(pts) < 2:
        return pts
    far = np.pad(np.abs(np.diff(pts)) > gap, 1, constant_values=True)
    return pts[~(far[:-1] & far[1:])]


def _index_passes_end(container: InputContainer, stream: av.VideoStream) -> bool:
    """An MP4 with its index at the front still opens when its end is missing."""
    entries = stream.index_entries
    if not len(entries):
        return False
    last = entries[len(entries) - 1]
    return last.pos + last.size > (container.size or 0)
