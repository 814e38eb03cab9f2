"""Cleans up a local Ray whose driver is killed. Its agents would stay for a minute, its files for ever."""

import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def reaped_if_killed(processes: Iterable[psutil.Process], folders: Iterable[str]) -> Iterator[None]:
    pids = ",".join(str(process.pid) for process in processes)
    command = [sys.executable, "-P", "-m", __name__, pids, *folders]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, start_new_session=True, stdout=subprocess.DEVNULL
    ) as reaper:
        try:
            yield
        finally:
            reaper.kill()


def _main(pids: str, *folders: str) -> None:
    processes = [process for process in psutil.process_iter() if str(process.pid) in pids.split(",")]
    sys.stdin.read()  # Ends when the driver does.
    for process in processes:
        with suppress(psutil.NoSuchProcess):  # psutil also raises this for a number that has been reused.
            process.kill()
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _main(*sys.argv[1:])
