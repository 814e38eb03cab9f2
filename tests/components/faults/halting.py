"""Runs the command line, but stops itself on entering a named function, so that a test can signal it there.

python halting.py MODULE:FUNCTION ARGUMENTS...
"""

import os
import signal
import sys
from functools import reduce
from importlib import import_module

from sidespin.cli.main import main

module, _, name = sys.argv.pop(1).partition(":")
*owners, function = name.split(".")
owner = reduce(getattr, owners, import_module(module))
original = getattr(owner, function)


def halted(*arguments, **options):
    os.kill(os.getpid(), signal.SIGSTOP)
    return original(*arguments, **options)


setattr(owner, function, halted)
main()
