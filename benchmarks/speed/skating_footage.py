"""Long videos for the extraction benchmarks, made by looping a short one without re-encoding."""

import math
import os
from pathlib import Path

import av

from sidespin_models.media.video import Video
from sidespin_models.media.writer import write_pan


def source_footage(folder: Path) -> Path:
    """The MP4 with sound that SIDESPIN_FOOTAGE names, else 4 s of a pan over a 1080p texture."""
    if named := os.environ.get("SIDESPIN_FOOTAGE"):
        return Path(named)
    write_pan(folder / "source.mp4", seconds=4, height=1080)
    return folder / "source.mp4"


def looped(source: Path, seconds: float, path: Path) -> Path:
    """Whole repeats of `source` that last at least `seconds`."""
    period = Video(source, source.name).seconds
    with av.open(source) as original, av.open(path, "w") as copy:
        streams = (original.streams.video[0], original.streams.audio[0])
        copies = {stream.index: copy.add_stream_from_template(stream) for stream in streams}
        for repeat in range(math.ceil(seconds / period)):
            original.seek(0)
            for packet in original.demux(*streams):
                if packet.pts is None or packet.dts is None:
                    continue
                if packet.stream.type == "audio" and not 0 <= packet.pts * packet.time_base < period - 0.05:
                    continue  # It would overlap with the next repeat's sound.
                shift = round(repeat * period / packet.time_base)
                packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                packet.stream = copies[packet.stream_index]
                copy.mux(packet)
    return path
