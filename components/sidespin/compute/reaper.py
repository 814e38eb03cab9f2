"""Cleans up a local Ray whose driver is killed. Its agents would stay for a minute, its files for ever."""

import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def reaped_if_killed(processes: Iterable[psutil.Process], folder: str) -> Iterator[None]:
    command = [sys.executable, "-P", "-m", __name__, folder, *(str(process.pid) for process in processes)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, start_new_session=True, stdout=subprocess.DEVNULL
    ) as reaper:
        try:
            yield
        finally:
            reaper.kill()


def _main(folder: str, *pids: str) -> None:
    processes = [process for process in psutil.process_iter() if str(process.pid) in pids]
    sys.stdin.read()  # Ends when the driver does.
    for process in processes:
        with suppress(psutil.NoSuchProcess):  # psutil also raises this for a number that has been reused.
            process.kill()
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _main(*sys.argv[1:])
