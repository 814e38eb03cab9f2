"""Lets a process that is told to end clean up first."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def exit_on(*numbers: signal.Signals) -> Iterator[None]:
    """Inside the block, these signals raise SystemExit, unless they are being ignored, as by nohup."""
    can_hear = threading.current_thread() is threading.main_thread()
    earlier = {
        number: signal.signal(number, lambda heard, _: sys.exit(128 + heard))
        for number in numbers
        if can_hear and signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
