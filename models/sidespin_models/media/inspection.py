"""Checks input files cheaply, and opens arrays. Video goes to a child process, which it may hang or crash."""

import io
import json
import signal
import subprocess
import sys
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from sidespin_models.errors import InfrastructureError, SidespinError
from sidespin_models.media.info import MediaInfo, UnreadableFileError, VideoScan
from sidespin_models.media.poses import is_pose_file, pose_info

PATIENCE = 120.0
"""Seconds allowed for each reply about a video, plus one for each megabyte of it."""

_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)
_BLOCK = 1 << 22
_OTHER_ARRAYS = (".npz", ".pt", ".pth", ".pkl", ".pickle", ".h5", ".hdf5", ".mat", ".safetensors")


def inspect_files(files: Sequence[tuple[Path, str]]) -> list[MediaInfo]:
    """The info on each (path, user's name), in order. Faults of the machine are raised."""
    with closing(DecoderPool()) as decoders:
        return [decoders.info(path, name) for path, name in files]


def _array_info(path: Path, name: str) -> MediaInfo:
    if is_pose_file(name):
        return pose_info(open_array(path, name, finite=False))
    array = open_array(path, name)
    rest = tuple(range(1, array.ndim))
    peaks = np.maximum(array.max(axis=rest), -array.min(axis=rest).astype(float))
    usual = np.quantile(peaks[peaks > 0], 0.5, method="lower") if peaks.any() else 0
    return MediaInfo(shape=array.shape, usual_peak=float(usual), highest_peak=float(peaks.max()))


class DecoderPool:
    """Child processes that decode, one for each thread that asks at a time.

    A video that crashes or hangs its child is an UnreadableFileError, and the next gets another child.
    It uses `subprocess` because `multiprocessing` refuses to start from a daemonic process.
    """

    def __init__(self, patience: float | None = None) -> None:
        self._patience = patience or PATIENCE
        self._children: list[subprocess.Popen[bytes]] = []
        self._idle: list[subprocess.Popen[bytes]] = []

    def warm(self) -> None:
        """Between files: end the children that are of no more use, and have one get ready for the next."""
        self._idle = [child for child in self._idle if child.poll() is None]
        for child in self._children:
            if child not in self._idle:
                child.kill()
                child.communicate()
        self._children = list(self._idle)
        if not self._idle:
            self._idle.append(self._start())

    def info(self, path: Path, name: str, try_pictures: bool = True) -> MediaInfo:
        """A caller that is about to ask for the pictures need not have some of them tried first."""
        try:
            if is_array(name):
                return _array_info(path, name)
            [(reply, _)] = self._ask(path, name, {"task": "info", "try_pictures": try_pictures})
        except UnreadableFileError as error:
            return MediaInfo(problem=error.problem)
        return MediaInfo(**reply["info"])

    def scan(self, path: Path, name: str) -> VideoScan:
        [(reply, _)] = self._ask(path, name, {"task": "scan"})
        return VideoScan(**reply["scan"])

    def pictures(
        self, path: Path, name: str, numbers: list[int], short_side: int | None, deblock: bool = True
    ) -> Generator[tuple[np.ndarray, bool]]:
        """What `Video.frames` gives, and whether each frame is damaged."""
        task = {"task": "pictures", "numbers": numbers, "short_side": short_side, "deblock": deblock}
        if numbers:
            with closing(self._ask(path, name, task)) as replies:
                for reply, pixels in replies:
                    yield np.frombuffer(pixels, np.uint8).reshape(reply["shape"]), reply["damaged"]

    def damaged_sound(self, path: Path, name: str, start: float, end: float) -> float:
        [(reply, _)] = self._ask(path, name, {"task": "sound", "start": start, "end": end})
        return reply["share"]

    def close(self) -> None:
        for child in self._children:
            child.kill()
            child.communicate()
        self._children, self._idle = [], []

    def _start(self) -> subprocess.Popen[bytes]:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", "sidespin_models.media.inspection_child"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is for the parent, which then ends the child.
        )
        self._children.append(child)
        return child

    def _ask(self, path: Path, name: str, task: Mapping[str, object]) -> Generator[tuple[Any, bytearray]]:
        """Each reply, with the bytes that follow it. A child that is left in mid-answer is not used again."""
        timeout = self._patience + path.stat().st_size / 1e6
        request = {**task, "path": str(path.absolute()), "timeout": timeout}
        try:
            child = self._idle.pop()
        except IndexError:
            child = self._start()
        assert child.stdin and isinstance(child.stdout, io.BufferedReader)
        with suppress(BrokenPipeError):
            child.stdin.write(json.dumps(request).encode() + b"\n")
            child.stdin.flush()
        while (line := child.stdout.readline()).endswith(b"\n"):
            reply = json.loads(line)
            payload = bytearray(reply["bytes"])
            if child.stdout.readinto(payload) < len(payload):
                break
            if reply["last"]:
                self._idle.append(child)
            if "fault" in reply:
                raise InfrastructureError(f"Could not read {name}: {reply['fault']}. Check the disk.")
            if "problem" in reply:
                raise UnreadableFileError(name, reply["problem"])
            yield reply, payload
            if reply["last"]:
                return
        raise _cause_of_end(child.wait(), name)


def _cause_of_end(status: int, name: str) -> SidespinError:
    if status == -signal.SIGALRM:
        return UnreadableFileError(name, "The video makes the decoder hang. Export it again, as H.264.")
    if -status in _CRASHES:
        return UnreadableFileError(name, "The video crashes the decoder. Export it again, as H.264.")
    return InfrastructureError(
        f"The process that was decoding {name} ended with status {status}. "
        "Check that the machine has memory to spare, and try again."
    )


def is_array(name: str) -> bool:
    return name.lower().endswith((".npy", *_OTHER_ARRAYS))


def open_array(path: Path, name: str, finite: bool = True) -> np.ndarray:
    """A read-only, memory-mapped array of real numbers that float32 can hold. Raises UnreadableFileError."""
    if name.lower().endswith(_OTHER_ARRAYS):
        raise UnreadableFileError(
            name, "Features must be one array in a .npy file. Save it with numpy.save, and name that file."
        )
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
    if not finite:
        return array
    values = array.ravel(order="K")
    for start in range(0, len(values), _BLOCK):
        if not np.all(np.abs(values[start : start + _BLOCK]) <= np.finfo(np.float32).max):
            raise UnreadableFileError(name, "The array holds NaN or infinite values. Compute it again.")
    return array
