"""The `status` command."""

from __future__ import annotations

from typing import TYPE_CHECKING

import typer

from sidespin.cli.arguments import AnySport, AsJson, workspace_of
from sidespin.cli.data import show_quarantine
from sidespin.cli.output import print_json, print_table, say

if TYPE_CHECKING:
    from sidespin.interface.sport import Sport
    from sidespin.maintenance.status import SportStatus

_MOST_SHOWN = 10


def status(context: typer.Context, sport: AnySport = None, as_json: AsJson = False) -> None:
    """Champion, candidates waiting, data and quarantine. Name a sport to see all of them in full."""
    from sidespin.maintenance.status import sport_status
    from sidespin.sports import SPORTS

    workspace = workspace_of(context)
    workspace.follow_data()
    overviews = {name: sport_status(workspace.settings, name) for name in ([sport] if sport else SPORTS)}
    if as_json:
        print_json(overviews)
        return
    for name, found in overviews.items():
        _show(SPORTS[name], found, in_full=sport is not None)


def _show(sport: Sport, found: SportStatus, in_full: bool) -> None:
    say(
        f"{sport.name}: " + (f"version {found.champion} is champion" if found.champion else "no champion"),
        "bold",
    )
    samples = sum(competition.samples for competition in found.competitions)
    say(
        f"Data version {found.data_version}: {samples} {sport.noun}s in {len(found.competitions)} "
        f"competitions, {len(found.quarantined)} quarantined."
    )
    for name, reason in found.held_back.items():
        say(f"{name} is held back. {reason}", "fail")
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
        show_quarantine(found.quarantined)
    for number in found.waiting:
        say(f"Version {number} waits for a decision: sidespin report {sport.name} {number}")
    say()
