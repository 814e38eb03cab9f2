"""When each frame of a video is shown. Found without decoding, and the same for every decoder."""

from array import array
from dataclasses import dataclass

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import ArrayLike

from sidespin_models.media.container import demux
from sidespin_models.media.unreadable import Unreadable

MAX_HOURS = 24
MAX_GAP_SECONDS = 10
"""The longest that one frame may stay on screen."""

# Matroska rounds timestamps to milliseconds, which must not turn a frame into the one before it.
_ROUNDING = 1e-3
_MISSING_SECONDS = 0.5
_TOO_LONG = f"The video is longer than {MAX_HOURS} hours. Split it into shorter files."
_TRUNCATED = "The video is truncated: it ends before its header says it does. Copy it again."


@dataclass(frozen=True)
class Timeline:
    name: str
    stamps: np.ndarray
    """[frames] int64, increasing, in the stream's ticks."""
    keyframes: np.ndarray
    """The stamps at which decoding can begin."""
    tick: float
    """Seconds per tick."""
    seconds: float
    """From the start of the first frame to the end of the last."""
    decode_order: bool
    """An AVI with B-frames stamps them in the order stored, so they are counted from the start instead."""

    @property
    def origin(self) -> float:
        """The file's own clock at the first frame, in seconds."""
        return float(self.stamps[0]) * self.tick

    def times(self, numbers: ArrayLike) -> np.ndarray:
        """When these frames begin, in seconds from the first. One past the last frame is the video's end."""
        numbers = np.asarray(numbers, dtype=np.int64)
        begins = (self.stamps.take(numbers, mode="clip") - self.stamps[0]) * self.tick
        return np.where(numbers < len(self.stamps), begins, self.seconds)

    def numbers(self, times: ArrayLike) -> np.ndarray:
        """The frames on screen at these times. Outside the video, its first or last frame."""
        times = np.clip(np.asarray(times, dtype=np.float64), 0, self.seconds)
        ticks = np.floor((times + _ROUNDING) / self.tick).astype(np.int64)
        numbers = np.searchsorted(self.stamps, self.stamps[0] + ticks, side="right") - 1
        begins = self.times(numbers)
        if (frozen := begins[times - begins > MAX_GAP_SECONDS]).size:
            raise Unreadable(
                self.name,
                f"The video has no picture for more than {MAX_GAP_SECONDS} s after second {frozen[0]:.0f}: "
                "it is damaged, or the recording paused. Export it again, or leave that part out.",
            )
        return numbers

    def sections(self, wanted: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """Split increasing stamps where seeking beats decoding on: each part with its first keyframe."""
        keyframes = self.keyframes[np.searchsorted(self.keyframes, wanted, side="right") - 1]
        jumps = np.flatnonzero((keyframes[1:] - wanted[:-1]) * self.tick > 1.0) + 1
        return list(zip(keyframes[np.r_[0, jumps]].tolist(), np.split(wanted, jumps), strict=True))


def is_among(stamp: int, increasing: np.ndarray) -> bool:
    return bool(increasing.take(increasing.searchsorted(stamp), mode="clip") == stamp)


def stamp_of(packet: av.Packet, decode_order: bool) -> int | None:
    return packet.dts if decode_order or packet.pts is None else packet.pts


def scan_timeline(container: InputContainer, stream: av.VideoStream, name: str) -> Timeline:
    """Read every packet's header, since a file's own header may lack the length or be wrong about it."""
    assert stream.time_base is not None
    tick = float(stream.time_base)
    is_avi = container.format.name == "avi"
    decode_order = is_avi and stream.codec_context.has_b_frames
    declared = stream.frames * tick if is_avi else (container.duration or 0) / av.time_base
    if declared > MAX_HOURS * 3600 + max(container.start_time or 0, 0) / av.time_base:
        raise Unreadable(name, _TOO_LONG)
    if _index_passes_end(container, stream):
        raise Unreadable(name, _TRUNCATED)

    stamps, keyframes = array("q"), array("q")
    ends: dict[int, int] = {}
    for packet in demux(container):
        stamp = stamp_of(packet, decode_order)
        if stamp is None or not packet.size:
            continue
        index = packet.stream_index
        ends[index] = max(ends.get(index, stamp), stamp + (packet.duration or 0))
        if index != stream.index:
            continue
        if packet.is_keyframe:
            if keyframes and stamp < keyframes[-1]:
                raise Unreadable(
                    name,
                    "The video's clock jumps back, as when recordings are joined end to end. "
                    "Rewrite it with: ffmpeg -i IN -c copy OUT.mkv",
                )
            keyframes.append(stamp)
        # A recording may begin between keyframes, and an edit may hide the frames that follow the first.
        if keyframes and stamp >= keyframes[0] and not packet.is_discard:
            stamps.append(stamp)
    shown = np.unique(_without_strays(np.asarray(stamps), MAX_GAP_SECONDS / tick))
    if not shown.size:
        raise Unreadable(name, "The video holds no complete picture. Copy or export it again.")

    found = max(float(end * (container.streams[index].time_base or 0)) for index, end in ends.items())
    if declared - found > _MISSING_SECONDS and container.format.name in (
        "matroska,webm",
        "avi",
        "flv",
        "mxf",
    ):
        raise Unreadable(name, _TRUNCATED)
    last_seconds = float(ends[stream.index] - shown[-1]) * tick
    if not 0 < last_seconds < MAX_GAP_SECONDS:
        last_seconds = 1 / float(stream.guessed_rate or 25)
    seconds = float(shown[-1] - shown[0]) * tick + last_seconds
    if seconds > MAX_HOURS * 3600:
        raise Unreadable(name, _TOO_LONG)
    return Timeline(
        name, shown, np.asarray(keyframes[:1] if decode_order else keyframes), tick, seconds, decode_order
    )


def _without_strays(stamps: np.ndarray, gap: float) -> np.ndarray:
    """A stamp that is far from both its neighbours in the file is damaged."""
    if len(stamps) < 2:
        return stamps
    far = np.pad(np.abs(np.diff(stamps)) > gap, 1, constant_values=True)
    return stamps[~(far[:-1] & far[1:])]


def _index_passes_end(container: InputContainer, stream: av.VideoStream) -> bool:
    """An MP4 with its index at the front still opens when its end is missing."""
    entries = stream.index_entries
    if not len(entries):
        return False
    last = entries[len(entries) - 1]
    return last.pos + last.size > (container.size or 0)
