"""What commands print. Results go to stdout and everything else to stderr. Users' text is never markup."""

import json
import logging
import re
import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from sidespin import progress

stdout = Console(
    file=sys.stdout, markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 160
)

_STYLES = {
    "pass": "green",
    "ok": "green",
    "champion": "bold green",
    "waiting": "bold",
    "inconclusive": "yellow",
    "warning": "yellow",
    "fail": "red",
}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class ConsoleHandler(logging.Handler):
    """Shows log lines as plain sentences above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        style = "yellow" if record.levelno >= logging.WARNING else "dim"
        progress.console.print(_text(record.getMessage(), style), soft_wrap=True)


def say(text: str = "", style: str = "") -> None:
    stdout.print(_text(text, _STYLES.get(style, style)), soft_wrap=True)


def print_error(text: str) -> None:
    progress.console.print(_text(text, "red"), soft_wrap=True)


def print_json(document: object) -> None:
    from pydantic_core import to_jsonable_python

    print(json.dumps(to_jsonable_python(document, inf_nan_mode="null"), indent=2), file=stdout.file)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    table = Table(box=None, header_style="dim", pad_edge=False)
    for name in header:
        table.add_column(_text(name), overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    if title:
        say(title, "bold")
    stdout.print(table)


def _cell(value: object) -> Text:
    text = f"{value:.2f}" if isinstance(value, float) else "" if value is None else str(value)
    return _text(text, _STYLES.get(text, ""))


def _text(text: str, style: str = "") -> Text:
    return Text(_CONTROL.sub("?", text), style)
