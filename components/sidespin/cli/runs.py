"""Commands that train and judge."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sidespin.cli.arguments import AsJson, Overrides, SportName, Version, workspace_of
from sidespin.cli.data import show_ingest_result
from sidespin.cli.output import print_json, print_table, say
from sidespin_models.errors import InputError

if TYPE_CHECKING:
    from filelock import AcquireReturnProxy

    from sidespin.runs.state import RunState
    from sidespin.workspace import Workspace

log = logging.getLogger(__name__)


def run(
    context: typer.Context,
    sport: SportName,
    overrides: Overrides = None,
    data_version: Annotated[int | None, typer.Option(help="Train on an earlier data version.")] = None,
    as_json: AsJson = False,
) -> None:
    """Take what is new in the inbox all the way to a registered candidate."""
    from sidespin.orchestration.runner import run_steps
    from sidespin.steps.ingest import ingest, look
    from sidespin.steps.pin import pin

    workspace = workspace_of(context)
    settings = workspace.settings
    with _turn(workspace, sport):
        ingested = ingest(settings, sport, look(settings, sport))
        workspace.follow_data()
        if not as_json and (ingested.changed or ingested.held_back):
            show_ingest_result(sport, ingested)
        state = run_steps(settings, pin(settings, sport, overrides or (), data_version))
    if as_json:
        print_json(_result(workspace, state) | {"inbox": ingested})
    else:
        show_run(workspace, state)


def evaluate(context: typer.Context, sport: SportName, version: Version, as_json: AsJson = False) -> None:
    """Judge a version again: on today's data, by today's policy, against today's champion."""
    from sidespin.orchestration.runner import run_steps
    from sidespin.steps.pin import pin_evaluation

    workspace = workspace_of(context)
    with _turn(workspace, sport):
        state = run_steps(workspace.settings, pin_evaluation(workspace.settings, sport, version))
    if state.outcome == "not_enough_data":
        raise InputError(f"Version {version} cannot be evaluated. {state.message}")
    if as_json:
        print_json(_result(workspace, state))
    else:
        show_run(workspace, state)


def reproduce(context: typer.Context, sport: SportName, version: Version, as_json: AsJson = False) -> None:
    """Retrain from a version's pinned data and settings, and compare. Registers nothing."""
    from sidespin.orchestration import runner
    from sidespin.sports import sport_named

    result = runner.reproduce(workspace_of(context).settings, sport, version)
    if as_json:
        print_json(result)
        return
    names = sport_named(sport).metrics.HEADLINE
    rows = [(name, result.original.get(name), result.metrics.get(name)) for name in names]
    print_table(("metric", f"version {version}", "now"), rows)
    if result.identical:
        say("Reproduced: the weights are the same, byte for byte.", "pass")
    elif result.reproduced:
        say("Reproduced: the weights differ, but every metric is within 2% or 0.02.", "pass")
    else:
        say("Not reproduced. Compare this machine with the lineage in the version's report.", "fail")


def report(
    context: typer.Context,
    sport: SportName,
    version: Annotated[int | None, typer.Argument(help="By default the newest.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write a version's HTML report, which is also its model card."""
    from sidespin.registry.alias import settled_ledger

    workspace = workspace_of(context)
    ledger = settled_ledger(workspace.settings, sport)
    version = max(ledger.candidates, default=1) if version is None else version
    path = _write_report(workspace, sport, version, ledger.candidate(version).report)
    if as_json:
        print_json({"version": version, "report": path})
    else:
        say(str(path))


def show_run(workspace: Workspace, state: RunState) -> None:
    from sidespin.registry.ledger import read_ledger
    from sidespin.sports import sport_named

    if state.outcome != "registered" or not state.version or not state.report:
        say(state.message)
        return
    sport, name = sport_named(state.sport), f"{state.sport} {state.version}"
    say(f"{state.sport} version {state.version}: {state.verdict}", str(state.verdict))
    say(state.message)
    shown = [metric for metric in sport.metrics.HEADLINE if metric in state.metrics]
    print_table([*shown, f"{sport.noun}s extracted"], [[*map(state.metrics.get, shown), state.extracted]])
    say(f"Report: {_write_report(workspace, state.sport, state.version, state.report)}")
    standing = read_ledger(workspace.store, state.sport).standing(state.version)
    if standing == "waiting":
        say(f"To promote it: sidespin approve {name}")
    elif standing == "refused":
        say(f"To promote it all the same: sidespin approve {name} --override --reason TEXT")


def _result(workspace: Workspace, state: RunState) -> dict[str, object]:
    result = state.model_dump(exclude={"plan", "selection"})
    if state.version and state.report:
        result["report"] = _write_report(workspace, state.sport, state.version, state.report)
    return result


def _write_report(workspace: Workspace, sport: str, version: int, key: str) -> Path:
    path = workspace.reports / f"{sport}-{version}.html"
    workspace.store.download(key, path)
    return path


def _turn(workspace: Workspace, sport: str) -> AcquireReturnProxy:
    """Two runs at once would register one version too, but only after both had trained it."""
    lock = workspace.lock(sport)
    try:
        return lock.acquire(blocking=False)
    except TimeoutError:
        log.info("Waiting for another %s run in this workspace to end.", sport)
        return lock.acquire()
