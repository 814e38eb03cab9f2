"""Interrupts a command at a chosen point, and checks that it leaves no process behind."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil

from tests.servers import eventually
from tests.workspaces import SIDESPIN, command, started


def interrupt(workspace, arguments, number, at, env=None):
    """`at` is `module:function`, or a condition to wait for."""
    halt_at = at if isinstance(at, str) else None
    if number == signal.SIGKILL:
        running = started(workspace, *arguments, halt_at=halt_at)
    else:  # How the interpreter ends is part of what is tested.
        running = _in_fresh_interpreter(command(workspace, *arguments), halt_at, env)
    process = psutil.Process(running.pid)
    reached = at if callable(at) else lambda: process.status() == psutil.STATUS_STOPPED
    eventually(lambda: running.poll() is not None or reached(), pause=0.1)
    assert running.poll() is None, running.communicate()
    children = process.children(recursive=True)
    # A terminal sends Ctrl-C to the whole group; nothing is that kind with SIGKILL.
    (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
    with suppress(psutil.NoSuchProcess):
        process.resume()
    _, said = running.communicate()
    assert "Traceback" not in said and "SIGTERM received" not in said, said
    assert running.wait() == (-number if number == signal.SIGKILL else 128 + number)
    with suppress(AssertionError):
        eventually(lambda: not _alive(children), seconds=40)
    assert _alive(children) == []


def _in_fresh_interpreter(line, halt_at, env):
    if halt_at:
        line = [sys.executable, "-m", "tests.components.faults.halting", halt_at, *line[len(SIDESPIN) :]]
    return subprocess.Popen(
        line, stderr=subprocess.PIPE, text=True, start_new_session=True, preexec_fn=_heed_ctrl_c, env=env
    )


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
