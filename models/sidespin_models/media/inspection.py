"""Checks input files cheaply. Video goes to a child process, which a bad file may hang or crash."""

import json
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from sidespin_models.errors import InfrastructureError
from sidespin_models.media.arrays import is_array, open_array
from sidespin_models.media.info import MediaInfo
from sidespin_models.media.unreadable import Unreadable

PATIENCE = 120.0
"""Seconds allowed for a video, plus one for each megabyte."""

_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)


def inspect_files(files: Sequence[tuple[Path, str]]) -> list[MediaInfo]:
    """The facts of each (path, user's name), in order. Faults of the machine are raised."""
    with closing(_Inspector()) as inspector:
        return [
            _array_facts(path, name) if is_array(name) else inspector.video_facts(path, name)
            for path, name in files
        ]


def _array_facts(path: Path, name: str) -> MediaInfo:
    try:
        return MediaInfo(shape=open_array(path, name).shape)
    except Unreadable as error:
        return MediaInfo(problem=error.problem)


class _Inspector:
    """Keeps one child for many videos, and starts another when a video ends it.

    It uses `subprocess` because `multiprocessing` refuses to start from a daemonic process.
    """

    def __init__(self) -> None:
        self._child: subprocess.Popen[str] | None = None

    def video_facts(self, path: Path, name: str) -> MediaInfo:
        request = {"path": str(path.absolute()), "timeout": PATIENCE + path.stat().st_size / 1e6}
        child = self._child = self._child or subprocess.Popen(
            [sys.executable, "-P", "-m", "sidespin_models.media.inspection_child"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            start_new_session=True,  # Ctrl-C is for the parent, which then ends the child.
        )
        assert child.stdin and child.stdout
        with suppress(BrokenPipeError):
            print(json.dumps(request), file=child.stdin, flush=True)
        if line := child.stdout.readline():
            reply = json.loads(line)
            if "fault" in reply:
                raise InfrastructureError(f"Could not read {name}: {reply['fault']}. Check the disk.")
            return MediaInfo(**reply)

        status = child.wait()
        self.close()
        if status == -signal.SIGALRM:
            return MediaInfo(problem="The video makes the decoder hang. Export it again, as H.264.")
        if -status in _CRASHES:
            return MediaInfo(problem="The video crashes the decoder. Export it again, as H.264.")
        raise InfrastructureError(
            f"The process that was checking {name} ended with status {status}. "
            "Check that the machine has memory to spare, and try again."
        )

    def close(self) -> None:
        if self._child:
            self._child.kill()
            self._child.communicate()
        self._child = None
