"""The child process of `inspection`: answers each line of JSON on stdin with one on stdout."""

import json
import os
import signal
import sys
import threading
from pathlib import Path
from queue import SimpleQueue

from sidespin_models.media.audio import sound_blocks
from sidespin_models.media.info import MediaInfo, UnreadableFileError
from sidespin_models.media.video import Video


def video_info(path: Path) -> MediaInfo:
    """Read every packet, and decode the start, a keyframe in the middle, the end and a second of sound."""
    try:
        video = Video(path, path.name)
        timeline = video.timeline
        middle = timeline.keyframes[len(timeline.keyframes) // 2] * timeline.tick - timeline.origin
        list(video.frames_at([middle, video.seconds], short_side=32))
        list(sound_blocks(video, 0, 1))
    except UnreadableFileError as error:
        return MediaInfo(problem=error.problem)
    return MediaInfo(seconds=video.seconds, frames=video.frame_count)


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
    while True:
        request = json.loads(requests.get())
        signal.setitimer(signal.ITIMER_REAL, request["timeout"])
        try:
            reply = video_info(Path(request["path"])).model_dump()
        except OSError as error:
            reply = {"fault": error.strerror}
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
