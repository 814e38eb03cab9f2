"""Commands that decide, and the record of what was decided."""

from __future__ import annotations

import getpass
from typing import TYPE_CHECKING, Annotated

import typer

from sidespin.cli.arguments import AsJson, Reason, SportName, Version, workspace_of
from sidespin.cli.output import print_json, print_table, say

if TYPE_CHECKING:
    from sidespin.registry.ledger import LedgerEntry
    from sidespin.workspace import Workspace


def approve(
    context: typer.Context,
    sport: SportName,
    version: Version,
    reason: Reason = "",
    override: Annotated[bool, typer.Option("--override", help="Although the verdict is not pass.")] = False,
    as_json: AsJson = False,
) -> None:
    """Make a version the champion."""
    from sidespin.registry import decisions

    workspace, by = workspace_of(context), getpass.getuser()
    entry = decisions.approve(workspace.settings, sport, version, by=by, reason=reason, override=override)
    _show(
        workspace,
        sport,
        entry,
        f"Version {version} {'is now' if entry else 'already is'} the champion.",
        as_json,
    )


def reject(
    context: typer.Context, sport: SportName, version: Version, reason: Reason = "", as_json: AsJson = False
) -> None:
    """Turn a version down. The schedule does not propose it again."""
    from sidespin.registry import decisions

    workspace = workspace_of(context)
    entry = decisions.reject(workspace.settings, sport, version, by=getpass.getuser(), reason=reason)
    _show(workspace, sport, entry, f"Version {version} {'is' if entry else 'was already'} rejected.", as_json)


def rollback(
    context: typer.Context,
    sport: SportName,
    to: Annotated[int | None, typer.Option(metavar="VERSION", help="By default the one before.")] = None,
    reason: Reason = "",
    as_json: AsJson = False,
) -> None:
    """Go back to an earlier champion."""
    from sidespin.registry import decisions

    workspace = workspace_of(context)
    entry = decisions.rollback(workspace.settings, sport, to, by=getpass.getuser(), reason=reason)
    text = (
        f"Version {entry.version} is the champion again."
        if entry
        else f"Version {to} already is the champion."
    )
    _show(workspace, sport, entry, text, as_json)


def promote(context: typer.Context, sport: SportName, as_json: AsJson = False) -> None:
    """Act on `approved_by` tags in MLflow, as the promotion DAG does."""
    from sidespin.registry import decisions

    workspace = workspace_of(context)
    champion = decisions.promote(workspace.settings, sport).champion
    text = f"The champion is version {champion}." if champion else "There is no champion."
    _show(workspace, sport, None, text, as_json)


def history(context: typer.Context, sport: SportName, as_json: AsJson = False) -> None:
    """Who decided what, when and why."""
    from sidespin.registry.alias import reconcile

    ledger = reconcile(workspace_of(context).settings, sport)
    entries = [entry for entry in ledger.entries if entry.action != "proposed"]
    if as_json:
        print_json(entries)
    elif entries:
        print_table(("when (UTC)", "what", "who", "why"), map(_history_row, entries))
    else:
        say(f"Nothing has been decided about {sport} yet.")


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


def _show(workspace: Workspace, sport: str, entry: LedgerEntry | None, text: str, as_json: bool) -> None:
    from sidespin.registry.ledger import read_ledger

    if as_json:
        print_json({"champion": read_ledger(workspace.store, sport).champion, "record": entry})
    else:
        say(text)
