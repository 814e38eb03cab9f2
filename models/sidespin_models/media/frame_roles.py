"""Tells from an H.264 or HEVC packet's headers what other frames need of it, without decoding it."""

import re
from collections.abc import Iterator
from enum import Enum

import av

CODECS = ("h264", "hevc")

_START_CODE = re.compile(b"\x00\x00\x01(.)", re.DOTALL)
_LENGTH_SIZE_AT = {"h264": 4, "hevc": 21}
"""Where the codec's configuration record says how many bytes a unit's length takes."""


class FrameRole(Enum):
    REFRESH = "Decoding can begin here, and gives what it would have given from the start."
    REFERENCE = "Later frames may be built on it."
    DISPOSABLE = "No other frame refers to it."


class RoleReader:
    """A packet that it cannot read counts as a reference, which is always safe."""

    def __init__(self, stream: av.VideoStream) -> None:
        self._codec = stream.codec_context.codec.canonical_name
        record, place = stream.codec_context.extradata or b"", _LENGTH_SIZE_AT.get(self._codec, 0)
        # MP4 and Matroska put a length before each unit. Broadcasts put a start code there.
        self._length_size = (record[place] & 3) + 1 if record[:1] == b"\x01" and place < len(record) else 0

    def __call__(self, packet: av.Packet) -> FrameRole:
        if self._codec not in CODECS:
            return FrameRole.REFERENCE
        roles = map(_h264_role if self._codec == "h264" else _hevc_role, self._headers(memoryview(packet)))
        return next(filter(None, roles), FrameRole.REFERENCE)

    def _headers(self, data: memoryview) -> Iterator[int]:
        """The first byte of each NAL unit."""
        if not (size := self._length_size):
            yield from (found[1][0] for found in _START_CODE.finditer(data))
            return
        place = 0
        while place + size < len(data):
            yield data[place + size]
            place += size + int.from_bytes(data[place : place + size])


def _h264_role(header: int) -> FrameRole | None:
    """None for a unit that holds no picture. See table 7-1 of ITU-T H.264."""
    kind, referred_to = header & 0x1F, header & 0x60
    if kind == 5:
        return FrameRole.REFRESH
    if kind == 1:
        return FrameRole.REFERENCE if referred_to else FrameRole.DISPOSABLE
    return None


def _hevc_role(header: int) -> FrameRole | None:
    """None for a unit that holds no picture. See table 7-1 of ITU-T H.265."""
    kind = header >> 1 & 0x3F
    if kind in (19, 20, 21):
        return FrameRole.REFRESH
    if kind < 16 and kind % 2 == 0:
        return FrameRole.DISPOSABLE
    return FrameRole.REFERENCE if kind < 32 else None
