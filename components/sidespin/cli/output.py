"""What commands print. Results go to stdout and everything else to stderr. Users' text is never markup."""

from __future__ import annotations

import json
import logging
import re
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich.console import Console
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from sidespin import progress

if TYPE_CHECKING:
    from sidespin.data.ingestor import IngestResult
    from sidespin.evaluation.track_record import CompetitionRecord
    from sidespin.interface.samples import Predicted, Quarantined
    from sidespin.interface.sport import Sport
    from sidespin.maintenance.gc import Garbage
    from sidespin.maintenance.status import SportStatus, VersionStatus
    from sidespin.orchestration.runner import Reproduction
    from sidespin.registry.ledger import LedgerEntry
    from sidespin.tuning.results import TuningResult
    from sidespin.workspace.results import VersionResult

log = logging.getLogger(__name__)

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
_MOST_SHOWN = 10
_STANDINGS = {"refused": "needs override", "rolled_back": "rolled back"}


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


def show_ingest_result(sport: str, ingested: IngestResult) -> None:
    _show_quarantine(ingested.quarantined)
    for warning in ingested.warnings:
        say(warning, "warning")
    for name, reason in ingested.held_back.items():
        say(f"{name} is held back. {reason}", "fail")
    state = "is the newest" if ingested.changed else "is unchanged"
    counts = f"{ingested.accepted} {_sport(sport).noun}s accepted, {len(ingested.quarantined)} quarantined"
    say(f"{counts}. Data version {ingested.data_version} {state}.")


def show_run(result: VersionResult) -> None:
    if result.outcome != "registered" or not result.report:
        say(result.message)
        return
    sport, name = _sport(result.sport), f"{result.sport} {result.version}"
    say(f"{result.sport} version {result.version}: {result.verdict}", str(result.verdict))
    say(result.message)
    shown = [metric for metric in ("loss", *sport.metrics.HEADLINE) if metric in result.metrics]
    print_table([*shown, f"{sport.noun}s extracted"], [[*map(result.metrics.get, shown), result.extracted]])
    say(f"Report: {result.report}")
    if result.standing == "waiting":
        say(f"To promote it: sidespin approve {name}")
    elif result.standing == "refused":
        say(f"To promote it all the same: sidespin approve {name} --override --reason TEXT")


def show_reproduction(sport: str, result: Reproduction) -> None:
    names = _sport(sport).metrics.HEADLINE
    rows = [(name, result.original.get(name), result.metrics.get(name)) for name in names]
    print_table(("metric", f"version {result.version}", "now"), rows)
    if result.identical:
        say("Reproduced: the weights are the same, byte for byte.", "pass")
    elif result.reproduced:
        say("Reproduced: the weights differ, but every metric is within 2% or 0.02.", "pass")
    elif result.changed:
        then = ", ".join(f"{name} {was}" for name, was in result.changed.items())
        say(f"Not reproduced. It was trained with {then}, and this training was not. Try with those.", "fail")
    else:
        say("Not reproduced. Compare this machine with the lineage in the version's report.", "fail")


def show_tuning(result: TuningResult) -> None:
    scored = sorted((one for one in result.trials if not one.error), key=lambda one: one.loss or 0)
    shown = [one for rank, one in enumerate(scored) if rank < _MOST_SHOWN or not one.number]
    rows = [
        (one.number or "today", f"{one.loss:.4g}", *map(json.dumps, one.settings.values())) for one in shown
    ]
    # One part of a key to a line, so that many settings fit side by side.
    keys = [key.removeprefix("model.").replace(".", ".\n") for key in scored[0].settings]
    title = f"The best of {len(result.trials)} trials, on {len(result.folds)} folds"
    print_table(("trial", "loss", *keys), rows, title)
    for one in result.trials:
        if one.error:
            say(f"Trial {one.number} failed. {one.error}", "warning")
    if result.mlflow_url:
        say(f"All trials: {result.mlflow_url}")
    say(f"\n{result.message}\n")
    say(result.as_yaml().rstrip())


def show_status(name: str, found: SportStatus, in_full: bool) -> None:
    sport = _sport(name)
    say(
        f"{sport.name}: " + (f"version {found.champion} is champion" if found.champion else "no champion"),
        "bold",
    )
    samples = sum(competition.samples for competition in found.competitions)
    say(
        f"Data version {found.data_version}: {samples} {sport.noun}s in {len(found.competitions)} "
        f"competitions, {len(found.quarantined)} quarantined."
    )
    for competition, reason in found.held_back.items():
        say(f"{competition} is held back. {reason}", "fail")
    latest = found.versions if in_full else found.versions[-_MOST_SHOWN:]
    if shown := [one for one in found.versions if one in latest or one.standing in ("champion", "waiting")]:
        _show_versions(sport, shown, in_full)
    if in_full and found.competitions:
        cells = [(one.name, one.date, one.samples) for one in found.competitions]
        print_table(("competition", "date", f"{sport.noun}s"), cells, "Competitions")
    if in_full:
        _show_quarantine(found.quarantined)
    for number in found.waiting:
        say(f"Version {number} waits for a decision: sidespin report {sport.name} {number}")
    say()


def show_history(sport: str, entries: Sequence[LedgerEntry]) -> None:
    if entries:
        print_table(("when (UTC)", "what", "who", "why"), map(_history_row, entries))
    else:
        say(f"Nothing has been decided about {sport} yet.")


def show_track_record(name: str, rows: Sequence[CompetitionRecord]) -> None:
    from sidespin.evaluation.track_record import track_table

    if not rows:
        say(f"There is no {name} record yet. In each `sidespin run`, the champion answers what is new to it.")
        return
    table = track_table(_sport(name), rows)
    print_table([title.lower() for title in table.header], table.rows)
    for row in rows:
        for alert in row.alerts:
            say(alert, "warning")


def show_predictions(sport: str, predicted: Sequence[Predicted]) -> None:
    rules = _sport(sport)
    if answered := [one for one in predicted if one.answer]:
        table = rules.report.table(answered, brief=True)
        namer = f", named by {rules.named_by} version {answered[0].named_by}" if answered[0].named_by else ""
        print_table(table.header, table.rows, f"{table.title}, by version {answered[0].version}{namer}")
        if table.totals:
            print_table(table.totals.header, table.totals.rows, table.totals.title)
    if losses := [one.loss for one in answered if one.loss is not None]:
        mean, count = sum(losses) / len(losses), f"{len(losses)} {rules.noun}{'s' * (len(losses) > 1)}"
        say(f"Against the marks of {count}, the mean loss is {mean:.2f} ({rules.metrics.LOSS}).")
    videos_by_warning: dict[str, list[str]] = {}
    for one in predicted:
        for warning in one.answer.warnings if one.answer else []:
            videos_by_warning.setdefault(warning, []).append(one.video)
    for warning, (first, *others) in videos_by_warning.items():
        log.warning("%s%s: %s", first, f" and {len(others)} more" if others else "", warning)


def show_garbage(garbage: Sequence[Garbage]) -> None:
    counts = Counter(item.kind for item in garbage)
    sizes = {kind: sum(item.entry.size for item in garbage if item.kind == kind) for kind in counts}
    print_table(("what", "files", "size"), [(kind, counts[kind], decimal(sizes[kind])) for kind in counts])


def _show_quarantine(rows: Sequence[Quarantined]) -> None:
    if rows:
        cells = [(row.competition, row.where, row.video, row.reason) for row in rows]
        print_table(("competition", "row", "video", "reason"), cells, "Quarantined")


def _show_versions(sport: Sport, versions: Sequence[VersionStatus], in_full: bool) -> None:
    """Each version's own figures stand apart, under its test set, so that nobody reads down a column."""
    rows = [
        (
            f"{one.version} (experiment)" if one.settings else one.version,
            _STANDINGS.get(one.standing, one.standing),
            one.verdict,
            one.test_set,
            _against_champion(one),
        )
        for one in versions
    ]
    print_table(("version", "standing", "verdict", "tested on", "loss on the same samples"), rows)
    for one in versions:
        if one.settings:
            say(f"Version {one.version} is an experiment, with {', '.join(one.settings)}.")
    metrics, tested = ("loss", *sport.metrics.HEADLINE), [one for one in versions if one.tested_on]
    test_sets = list(dict.fromkeys(tuple(one.tested_on) for one in tested))
    for names in test_sets if in_full else test_sets[-1:]:
        alike = [one for one in tested if tuple(one.tested_on) == names]
        figures = [(one.version, *map(one.metrics.get, metrics)) for one in alike]
        print_table(("version", *metrics), figures, f"Tested on {alike[0].test_set}")
    if in_full and len(test_sets) > 1:
        say("Figures from different test sets do not compare.", "dim")


def _against_champion(version: VersionStatus) -> str:
    if not (pair := version.head_to_head):
        return ""
    return f"{pair.challenger['loss']:.2f} against {pair.champion['loss']:.2f} for version {pair.version}"


def _history_row(entry: LedgerEntry) -> tuple[str, ...]:
    what = {
        "rolled_back": f"rolled back from {entry.previous} to {entry.version}",
        "alias_restored": "put the alias back",
        "tag_refused": f"tagged {entry.version or 'the model'}, in vain",
    }.get(entry.action, f"{entry.action} {entry.version}")
    if entry.override and entry.candidate:
        what += f", overriding {entry.candidate.verdict}"
    who = f"{entry.by} (self-declared)" if entry.self_declared else entry.by
    return f"{entry.at:%Y-%m-%d %H:%M}", what, who, entry.reason


def _sport(name: str) -> Sport:
    from sidespin.sports import sport_named  # Not at the top, as `--help` would wait for it.

    return sport_named(name)


def _cell(value: object) -> Text:
    text = f"{value:.2f}" if isinstance(value, float) else "" if value is None else str(value)
    return _text(text, _STYLES.get(text, ""))


def _text(text: str, style: str = "") -> Text:
    return Text(_CONTROL.sub("?", text), style)
