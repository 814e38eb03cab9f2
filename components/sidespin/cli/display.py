"""How results are shown to people."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.filesize import decimal

from sidespin.cli.output import print_table, say

if TYPE_CHECKING:
    from sidespin.data.ingestor import IngestResult
    from sidespin.interface.samples import Predicted, Quarantined
    from sidespin.interface.sport import Sport
    from sidespin.maintenance.gc import Garbage
    from sidespin.maintenance.status import SportStatus
    from sidespin.orchestration.runner import Reproduction
    from sidespin.registry.ledger import LedgerEntry
    from sidespin.workspace.results import VersionResult

log = logging.getLogger(__name__)

_MOST_SHOWN = 10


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
    shown = [metric for metric in sport.metrics.HEADLINE if metric in result.metrics]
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
    else:
        say("Not reproduced. Compare this machine with the lineage in the version's report.", "fail")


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
    if found.versions:
        metrics = sport.metrics.HEADLINE
        rows = [
            (
                f"{version.version} (experiment)" if version.experiment else version.version,
                version.standing.replace("_", " "),
                version.verdict,
                *map(version.metrics.get, metrics),
            )
            for version in found.versions
            if in_full
            or version in found.versions[-_MOST_SHOWN:]
            or version.standing in ("champion", "waiting")
        ]
        print_table(("version", "standing", "verdict", *metrics), rows)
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


def show_predictions(sport: str, predicted: Sequence[Predicted]) -> None:
    table = _sport(sport).report.table(predicted)
    print_table(table.header, table.rows)
    videos_by_warning: dict[str, list[str]] = {}
    for one in predicted:
        for warning in one.answer.warnings:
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


def _history_row(entry: LedgerEntry) -> tuple[str, ...]:
    what = {
        "rolled_back": f"rolled back from {entry.previous} to {entry.version}",
        "alias_restored": "put the alias back",
        "tag_refused": f"tagged {entry.version}, in vain",
    }.get(entry.action, f"{entry.action} {entry.version}")
    if entry.override and entry.candidate:
        what += f", overriding {entry.candidate.verdict}"
    who = f"{entry.by} (self-declared)" if entry.self_declared else entry.by
    return f"{entry.at:%Y-%m-%d %H:%M}", what, who, entry.reason


def _sport(name: str) -> Sport:
    from sidespin.sports import sport_named  # Not at the top, as `--help` would wait for it.

    return sport_named(name)
