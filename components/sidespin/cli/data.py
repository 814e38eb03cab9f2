"""Commands that change the data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from sidespin.cli.arguments import AsJson, SportName, workspace_of
from sidespin.cli.output import print_json, print_table, say

if TYPE_CHECKING:
    from sidespin.data.ingestor import IngestResult
    from sidespin.interface.samples import Quarantined


def add(
    context: typer.Context,
    sport: SportName,
    folders: Annotated[list[str], typer.Argument(metavar="FOLDER...", help="Folders or s3:// prefixes.")],
    as_json: AsJson = False,
) -> None:
    """Ingest and validate competitions. One of the same name is replaced."""
    from sidespin.steps import ingest

    workspace = workspace_of(context)
    try:
        ingested = ingest.add(workspace.settings, sport, folders)
    finally:
        workspace.follow_data()
    if as_json:
        print_json(ingested)
    else:
        show_ingest_result(sport, ingested)


def remove(
    context: typer.Context,
    sport: SportName,
    competition: Annotated[str, typer.Argument(help="Its folder's name.")],
    as_json: AsJson = False,
) -> None:
    """Withdraw a competition. The inbox does not bring it back unchanged."""
    from sidespin.steps import ingest

    workspace = workspace_of(context)
    version = ingest.remove(workspace.settings, sport, competition)
    workspace.follow_data()
    if as_json:
        print_json({"removed": competition, "data_version": version.number})
    else:
        say(f"Data version {version.number} is without {competition}.")


def show_ingest_result(sport: str, ingested: IngestResult) -> None:
    from sidespin.sports import sport_named

    show_quarantine(ingested.quarantined)
    for warning in ingested.warnings:
        say(warning, "warning")
    for name, reason in ingested.held_back.items():
        say(f"{name} is held back. {reason}", "fail")
    state = "is the newest" if ingested.changed else "is unchanged"
    counts = (
        f"{ingested.accepted} {sport_named(sport).noun}s accepted, {len(ingested.quarantined)} quarantined"
    )
    say(f"{counts}. Data version {ingested.data_version} {state}.")


def show_quarantine(rows: Sequence[Quarantined]) -> None:
    if rows:
        cells = [(row.competition, row.where, row.video, row.reason) for row in rows]
        print_table(("competition", "row", "video", "reason"), cells, "Quarantined")
