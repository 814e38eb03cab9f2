"""Lets a process that is told to end clean up first."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType
from typing import Any


def exit_on(*numbers: signal.Signals) -> AbstractContextManager[None]:
    """Inside the block, these signals raise SystemExit."""
    return handled_by(_exit, *numbers)


@contextmanager
def handled_by(hear: Callable[[int, FrameType | None], None], *numbers: signal.Signals) -> Iterator[None]:
    """Inside the block, these signals go to `hear`, unless they are being ignored, as by nohup."""
    earlier = {
        number: signal.signal(number, hear)
        for number in numbers
        if _can_hear() and signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


class Interruptions:
    """Has Ctrl-C and SIGTERM end a block as their handlers mean to, whatever the libraries inside it do.

    A handler's exception can be raised anywhere: Ray turns it into another, and a finaliser drops it. So it
    is kept, and raised again at the end of the block.
    """

    def __init__(self) -> None:
        self._handlers: dict[int, Any] = {}
        self._waiting: list[int] | None = None
        self._raised: BaseException | None = None

    @contextmanager
    def watched(self) -> Iterator[None]:
        if self._handlers or not _can_hear():
            yield
            return
        found = {int(number): signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        self._handlers = {
            number: each for number, each in found.items() if each not in (None, signal.SIG_IGN)
        }
        try:
            for number in self._handlers:
                signal.signal(number, self._hear)
            yield
        finally:
            for number, handler in self._handlers.items():
                signal.signal(number, handler)
            raised, self._raised, self._handlers = self._raised, None, {}
            if raised:
                raise raised from None

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Within `watched`: signals wait for the end of this block, which must not be left half done."""
        if not _can_hear():
            yield
            return
        waiting: list[int] = []
        self._waiting = waiting
        try:
            yield
        finally:
            self._waiting = None
            for number in waiting:
                self._hear(number, None)

    def _hear(self, number: int, frame: FrameType | None) -> None:
        if self._waiting is not None:
            self._waiting.append(number)
            return
        handler = self._handlers[number]
        try:
            (handler if callable(handler) else _exit)(number, frame)
        except BaseException as error:
            self._raised = self._raised or error
            raise


def _exit(number: int, _: FrameType | None) -> None:
    sys.exit(128 + number)


def _can_hear() -> bool:
    return threading.current_thread() is threading.main_thread()
