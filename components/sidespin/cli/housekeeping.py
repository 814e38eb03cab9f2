"""Commands that look after a workspace."""

import sys
from collections import Counter
from typing import Annotated

import typer

from sidespin.cli.arguments import AsJson, SportName, workspace_of
from sidespin.cli.output import print_json, print_table, say


def doctor(context: typer.Context, as_json: AsJson = False) -> None:
    """Check settings, store, registry, Ray, CUDA, decoders and weights, downloading those."""
    from sidespin.maintenance.doctor import examine

    findings = list(examine(workspace_of(context).settings))
    if as_json:
        print_json(findings)
    else:
        print_table(("check", "state", "detail"), [(one.name, one.state, one.detail) for one in findings])
    if any(finding.state == "fail" for finding in findings):
        raise typer.Exit(1)


def settings(context: typer.Context, as_json: AsJson = False) -> None:
    """List every setting, with its value in this workspace."""
    from sidespin.settings.reference import listed

    resolved = workspace_of(context).settings
    if as_json:
        print_json(resolved)
    else:
        print_table(("setting", "value", "meaning"), listed(resolved))


def republish(context: typer.Context, sport: SportName, as_json: AsJson = False) -> None:
    """Fill a new or emptied MLflow registry with the store's versions, under their own numbers."""
    from sidespin.registry import publishing

    versions = publishing.republish(workspace_of(context).settings, sport)
    if as_json:
        print_json({"published": versions})
    else:
        say(f"The registry has every {sport} version; {len(versions)} had to be published.")


def gc(
    context: typer.Context,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be freed.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask, even in a terminal.")] = False,
    as_json: AsJson = False,
) -> None:
    """Free what no data version, registered version or running job needs."""
    from rich.filesize import decimal

    from sidespin.maintenance.gc import find_garbage, free

    resolved = workspace_of(context).settings
    garbage = find_garbage(resolved)
    if garbage and not as_json:
        counts = Counter(item.kind for item in garbage)
        sizes = {kind: sum(item.entry.size for item in garbage if item.kind == kind) for kind in counts}
        print_table(
            ("what", "files", "size"), [(kind, counts[kind], decimal(sizes[kind])) for kind in counts]
        )
        if sys.stdin.isatty() and not (yes or dry_run):
            dry_run = not typer.confirm("Free these?", err=True)
    if garbage and not dry_run:
        garbage = free(resolved, garbage)
    size = sum(item.entry.size for item in garbage)
    if as_json:
        print_json({"freed": not dry_run, "bytes": size, "files": [item.entry.key for item in garbage]})
    else:
        say(
            f"{'Would free' if dry_run else 'Freed'} {decimal(size)}."
            if garbage
            else "There is nothing to free."
        )
