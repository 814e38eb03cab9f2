"""Interrupts a command at a chosen point, and checks that it leaves no process behind."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tests.servers import eventually
from tests.workspaces import SIDESPIN, command


def interrupt(workspace, arguments, number, at, env=None):
    """`at` is `module:function`, or a condition to wait for."""
    line = command(workspace, *arguments)
    if isinstance(at, str):
        line = [sys.executable, str(Path(__file__).with_name("halting.py")), at, *line[len(SIDESPIN) :]]
    with psutil.Popen(
        line, stderr=subprocess.PIPE, text=True, start_new_session=True, preexec_fn=_heed_ctrl_c, env=env
    ) as process:
        reached = at if callable(at) else lambda: process.status() == psutil.STATUS_STOPPED
        eventually(lambda: process.poll() is not None or reached())
        assert process.poll() is None, process.stderr.read()
        children = process.children(recursive=True)
        # A terminal sends Ctrl-C to the whole group; nothing is that kind with SIGKILL.
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
        with suppress(psutil.NoSuchProcess):
            process.resume()
        said = process.stderr.read()
        assert "Traceback" not in said and "SIGTERM received" not in said, said
        assert process.wait() == (-number if number == signal.SIGKILL else 128 + number)
    with suppress(AssertionError):
        eventually(lambda: not _alive(children), seconds=40)
    assert _alive(children) == []


def _heed_ctrl_c():
    """A test run in a shell's background inherits SIGINT as ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def _alive(processes):
    alive = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process.name())
    return alive
