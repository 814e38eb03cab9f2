"""Arguments that several commands take."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from sidespin.workspace import Workspace


def _known_sport(name: str | None) -> str | None:
    from sidespin.sports import sport_named

    return name and sport_named(name).name


SportName = Annotated[str, typer.Argument(metavar="SPORT", help="skating or strokes.", callback=_known_sport)]
AnySport = Annotated[
    str | None, typer.Argument(metavar="[SPORT]", help="By default all.", callback=_known_sport)
]
Version = Annotated[int, typer.Argument(help="A version's number, as `status` lists it.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why, for the record.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a setting, which makes the run an experiment."),
]


def workspace_of(context: typer.Context) -> Workspace:
    from sidespin.workspace import Workspace

    # Whatever libraries print from here on must not end up in the JSON.
    context.with_resource(redirect_stdout(sys.stderr))
    return Workspace.open(context.obj)
