"""Checks input files cheaply, and opens arrays. Video goes to a child process, which it may hang or crash."""

import json
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from tokenize import TokenError

import numpy as np

from sidespin_models.errors import InfrastructureError
from sidespin_models.media.info import MediaInfo, UnreadableFileError

PATIENCE = 120.0
"""Seconds allowed for a video, plus one for each megabyte."""

_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)
_BLOCK = 1 << 22


def inspect_files(files: Sequence[tuple[Path, str]]) -> list[MediaInfo]:
    """The info on each (path, user's name), in order. Faults of the machine are raised."""
    with closing(_Inspector()) as inspector:
        return [
            _array_info(path, name) if is_array(name) else inspector.video_info(path, name)
            for path, name in files
        ]


def _array_info(path: Path, name: str) -> MediaInfo:
    try:
        return MediaInfo(shape=open_array(path, name).shape)
    except UnreadableFileError as error:
        return MediaInfo(problem=error.problem)


class _Inspector:
    """Keeps one child for many videos, and starts another when a video ends it.

    It uses `subprocess` because `multiprocessing` refuses to start from a daemonic process.
    """

    def __init__(self) -> None:
        self._child: subprocess.Popen[str] | None = None

    def video_info(self, path: Path, name: str) -> MediaInfo:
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


def is_array(name: str) -> bool:
    return name.lower().endswith(".npy")


def open_array(path: Path, name: str) -> np.ndarray:
    """A read-only, memory-mapped array of real numbers that float32 can hold. Raises UnreadableFileError."""
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, OverflowError, TypeError, SyntaxError, TokenError) as error:
        raise UnreadableFileError(
            name,
            "The file is not a complete .npy array of numbers. "
            "Save one numeric array with numpy.save, and copy it again.",
        ) from error
    if array.dtype.kind not in "fiu":
        raise UnreadableFileError(
            name, f"The array holds {array.dtype.name}, not real numbers. Save it as float32."
        )
    if array.size == 0 or array.ndim == 0:
        raise UnreadableFileError(
            name, f"The array has no rows of values: its shape is {array.shape}. Compute it again."
        )
    values = array.ravel(order="K")
    for start in range(0, len(values), _BLOCK):
        if not np.all(np.abs(values[start : start + _BLOCK]) <= np.finfo(np.float32).max):
            raise UnreadableFileError(name, "The array holds NaN or infinite values. Compute it again.")
    return array
