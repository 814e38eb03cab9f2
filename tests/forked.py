"""Runs a command in a process that is forked from one which has already imported the libraries.

A fresh interpreter spends ten seconds and more on those imports. The tests of starting and ending use one.
"""

import multiprocessing
import os
import signal
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from functools import cache, reduce
from importlib import import_module
from multiprocessing import forkserver
from pathlib import Path
from unittest.mock import patch

from sidespin.compute.session import ENCODERS_IMPORT, WORKERS_IMPORT
from sidespin.forking import client, fork_server

_ENVIRONMENT = dict(os.environ)
PRELOADED = [
    *WORKERS_IMPORT,
    *ENCODERS_IMPORT,
    "sidespin.cluster.driver",
    "sidespin.workspace",
    "sidespin.steps",
    "sidespin.data.expectations",
    "sidespin.approval.decisions",
    "sidespin.registry.publishing",
    "sidespin.report.page",
    "mlflow.store.tracking.sqlalchemy_store",
    "mlflow.store.model_registry.sqlalchemy_store",
    "boto3",
]


class Forked:
    """`sidespin ARGUMENTS` in a process group of its own, with the parts of `Popen` that tests use."""

    def __init__(self, arguments, halt_at=None):
        self._folder = tempfile.TemporaryDirectory()
        places = (os.environ.copy(), Path.cwd(), Path(self._folder.name))
        self._process = _context().Process(target=_main, args=(list(map(str, arguments)), halt_at, *places))
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self):
        self._process.join()
        return self._process.exitcode

    def communicate(self):
        self.wait()
        return tuple(Path(self._folder.name, stream).read_text() for stream in ("stdout", "stderr"))


def halt_on_entering(point):
    """Make this process stop itself at `module:function`, so that a test can signal it there."""
    module, _, name = point.partition(":")
    *owners, function = name.split(".")
    owner = reduce(getattr, owners, import_module(module))
    original = getattr(owner, function)

    def halted(*arguments, **options):
        os.kill(os.getpid(), signal.SIGSTOP)
        return original(*arguments, **options)

    setattr(owner, function, halted)


@contextmanager
def shared_fork_server(*modules):
    """Yields the address of a server that stands in for each run's own."""
    with ExitStack() as stack:
        with patch.dict(os.environ, _ENVIRONMENT, clear=True):
            stack.enter_context(fork_server([*PRELOADED, *modules]))
            address = os.environ[client.ADDRESS]
        yield address


def without_fork_server():
    """The environment of a command that is to start its own."""
    return {name: value for name, value in os.environ.items() if name != client.ADDRESS}


@cache
def _context():
    forkserver.set_forkserver_preload(PRELOADED)
    with patch.dict(os.environ, _ENVIRONMENT, clear=True):  # Libraries read it as they are imported.
        forkserver.ensure_running()
    return multiprocessing.get_context("forkserver")


def _main(arguments, halt_at, environment, folder, output):
    from sidespin.cli.main import main
    from tests.shortcuts import quick_registration

    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for number, stream in enumerate(("stdout", "stderr"), start=1):
        os.dup2(os.open(output / stream, os.O_WRONLY | os.O_CREAT), number)
    sys.argv = ["sidespin", *arguments]
    if halt_at:
        halt_on_entering(halt_at)
    with quick_registration():
        main()
