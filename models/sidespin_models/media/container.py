"""Opens a user's video with FFmpeg, which gets to see that one file and nothing else."""

import errno
import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Disposition, Stream

from sidespin_models.media.unreadable import Unreadable

# Playlists and scripts (HLS, DASH, concat) are left out: they name other files and URLs.
FORMATS = "mov,matroska,avi,mpegts,mpeg,mxf,asf,flv,ogg,dv"

_NOT_A_VIDEO = (
    "The file is not a video that can be read, or its upload was cut short. "
    "Copy it again, or export it as MP4, MOV, MKV, WebM, AVI, MPEG-TS or MXF."
)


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
    """Inside the block, FFmpeg's errors become Unreadable.

    Python does the reading, because FFmpeg reports some damaged files with the error of a failing disk.
    """
    options = {"format_whitelist": FORMATS, "protocol_whitelist": "none"}
    try:
        with _File(path) as file:
            if path.stat().st_size == 0:
                raise Unreadable(name, "The file is empty. Copy it again.")
            with av.open(
                file, "r", container_options=options, metadata_errors="replace", buffer_size=1 << 18
            ) as container:
                yield container
    except av.FFmpegError as error:
        raise Unreadable(name, _NOT_A_VIDEO) from error


def picture_stream(container: InputContainer, name: str) -> av.VideoStream:
    """The stream that a player would show."""
    stream = container.streams.best("video")
    if not isinstance(stream, av.VideoStream) or stream.disposition & Disposition.attached_pic:
        raise Unreadable(name, "The file has no moving picture. Give the video itself.")
    if stream.codec_context is None:
        raise Unreadable(name, "The video's codec cannot be decoded. Export it as H.264.")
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


def decode_tolerantly(stream: av.VideoStream | av.AudioStream, packet: av.Packet) -> list:
    """A damaged packet gives no frames, and the decoder goes on with the next."""
    try:
        return stream.decode(packet)
    except av.FFmpegError:
        return []
