"""Whether this process may take fast paths, and how their checks came out.

Both belong to the process, as PyTorch's own switches do. Reading them imports no PyTorch.
"""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

log = logging.getLogger(__name__)

Mode = Literal["off", "on", "timed"]
"""With `timed`, every call of a fast path is checked, and timed beside the plain path."""


@dataclass(frozen=True)
class PathCheck:
    """One way of doing some work, held against the plain path."""

    work: str
    way: str
    problem: str | None = None
    """Why it was dropped. None if it served."""
    error: float | None = None
    speedup: float | None = None

    @property
    def summary(self) -> str:
        return f"{self.work}: {self.way}{' failed its check' if self.problem else ''}"

    @property
    def warning(self) -> str:
        return f"{self.summary}, so a slower way is used. {self.problem}"


_mode: Mode = "on"
_checks: dict[str, PathCheck] = {}


def start_checks(mode: Mode) -> None:
    """Set the mode for the fast paths that are made from now on, and forget the checks so far."""
    global _mode
    _mode = mode
    _checks.clear()


@contextmanager
def without_fast_paths() -> Iterator[None]:
    """Those that are made within the block take the plain path."""
    global _mode
    before, _mode = _mode, "off"
    try:
        yield
    finally:
        _mode = before


def current_mode() -> Mode:
    return _mode


def record(checks: Iterable[PathCheck]) -> None:
    """Keep checks, also those that a worker sent. Each way that was dropped is logged once."""
    for check in checks:
        if check.problem and check.summary not in _checks:
            log.warning("%s", check.warning)
        _checks[check.summary] = check


def recorded() -> list[PathCheck]:
    """For each work and way, the latest check that passed and the latest that failed."""
    return list(_checks.values())


def summarise(checks: Iterable[PathCheck]) -> list[str]:
    return [check.summary for check in checks]
