"""Shows long work: as a bar in a terminal, and as an occasional line in a log."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column

log = logging.getLogger(__name__)
console = Console(stderr=True, highlight=False)

T = TypeVar("T")
_SECONDS_BETWEEN_LINES = 30


@contextmanager
def progress(work: str, total: int) -> Iterator[Callable[[int, str], None]]:
    """Yield a function to call with how much is done, and a remark."""
    # The remark gets what room is left, so that a long one does not crowd out the numbers.
    rest = Column(ratio=1, no_wrap=True)
    remark_column = TextColumn("{task.fields[remark]}", style="dim", markup=False, table_column=rest)
    columns = (TextColumn(work), BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn(), remark_column)
    # A terminal has room for one live display, so other threads log.
    live = console.is_terminal and threading.current_thread() is threading.main_thread()
    with Progress(*columns, console=console, transient=True, expand=True, disable=not live) as bar:
        task = bar.add_task(work, total=total, remark="")
        last_line = time.monotonic()

        def show(done: int, remark: str) -> None:
            nonlocal last_line
            bar.update(task, completed=done, remark=remark)
            if not live and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
                log.info("%s: %d of %d %s", work, done, total, remark)
                last_line = time.monotonic()

        yield show


def tracked(items: Sequence[T], work: str) -> Iterator[T]:
    with progress(work, len(items)) as show:
        for done, item in enumerate(items):
            show(done, "")
            yield item
