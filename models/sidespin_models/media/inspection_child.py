"""The child process of `inspection`: answers each line of JSON on stdin with replies on stdout.

A reply is a line of JSON, which says how many bytes follow it and whether it is the last.
"""

import json
import os
import signal
import sys
import threading
from collections.abc import Iterator
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from sidespin_models.media.audio import damaged_share, sound_blocks
from sidespin_models.media.info import MediaInfo, UnreadableFileError, VideoScan
from sidespin_models.media.video import Video


@lru_cache(maxsize=1)
def _open(path: Path, modified: int) -> Video:
    """Requests about one file come together, and opening it reads all of it."""
    return Video(path, path.name)


def _video(path: Path) -> Video:
    return _open(path, path.stat().st_mtime_ns)


def video_info(path: Path, try_pictures: bool = True) -> MediaInfo:
    """Read every packet, and decode the start, a keyframe in the middle, the end and a second of sound."""
    try:
        video = _video(path)
        timeline = video.timeline
        if try_pictures:
            middle = timeline.keyframes[len(timeline.keyframes) // 2] * timeline.tick - timeline.origin
            list(video.frames_at([middle, video.seconds], short_side=32))
        if video.sound:
            list(sound_blocks(video, 0, 1))
    except UnreadableFileError as error:
        return MediaInfo(problem=error.problem)
    return MediaInfo(
        seconds=video.seconds,
        frames=video.frame_count,
        size=(video.width, video.height),
        clock=timeline.clock(),
        reading=timeline.reading,
    )


def _scan(video: Video) -> VideoScan:
    return VideoScan(
        sound=video.sound,
        codec=video.codec,
        declared_seconds=video.declared_seconds,
        geometry=asdict(video.geometry),
        timeline=video.timeline.as_json(),
    )


def _replies(request: dict[str, Any]) -> Iterator[tuple[dict[str, object], bytes]]:
    path = Path(request["path"])
    try:
        if request["task"] == "info":
            yield {"info": video_info(path, request["try_pictures"]).model_dump()}, b""
        elif request["task"] == "scan":
            yield {"scan": _scan(_video(path)).model_dump()}, b""
        elif request["task"] == "sound":
            yield {"share": damaged_share(_video(path), request["start"], request["end"])}, b""
        else:
            video, numbers = _video(path), request["numbers"]
            pictures = video.frames(numbers, request["short_side"], deblock=request["deblock"])
            for number, picture in zip(numbers, pictures, strict=False):
                damaged = video.timeline.pts[number] in video.damaged
                yield (
                    {"shape": picture.shape, "damaged": damaged, "last": number == numbers[-1]},
                    picture.tobytes(),
                )
    except UnreadableFileError as error:
        yield {"problem": error.problem}, b""
    except OSError as error:
        yield {"fault": error.strerror}, b""


def _listen(requests: SimpleQueue[str]) -> None:
    """Stdin closes when the parent dies, however it dies."""
    for line in sys.stdin:
        requests.put(line)
    os._exit(0)


def main() -> None:
    requests: SimpleQueue[str] = SimpleQueue()
    threading.Thread(target=_listen, args=[requests], daemon=True).start()
    # The default action ends the process even while a decoder holds the interpreter's lock.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Ends quietly if the parent dies in mid-answer.
    # Under PYTHONUNBUFFERED, sys.stdout drops the rest of a write during which the process was suspended.
    output = os.fdopen(sys.stdout.fileno(), "wb")
    while True:
        request = json.loads(requests.get())
        signal.setitimer(signal.ITIMER_REAL, request["timeout"])
        for reply, payload in _replies(request):
            signal.setitimer(signal.ITIMER_REAL, 0)  # The parent may take its time to read.
            header = json.dumps({"last": True, "bytes": len(payload)} | reply)
            output.writelines([header.encode() + b"\n", payload])
            output.flush()
            signal.setitimer(signal.ITIMER_REAL, request["timeout"])
        signal.setitimer(signal.ITIMER_REAL, 0)


if __name__ == "__main__":
    main()
