"""The commands. Each parses its arguments, calls the workspace's method of its name, and prints."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from rich.filesize import decimal

import sidespin
from sidespin.cli import output
from sidespin.cli.output import print_json, print_table, say

if TYPE_CHECKING:
    from sidespin.data.ingestor import IngestResult
    from sidespin.interface.samples import Predicted
    from sidespin.maintenance.gc import Garbage
    from sidespin.workspace import Workspace

SportName = Annotated[str, typer.Argument(metavar="SPORT", help="skating, strokes or rallies.")]
AnySport = Annotated[str | None, typer.Argument(metavar="[SPORT]", help="By default all.")]
Version = Annotated[int, typer.Argument(help="A version's number, as `status` lists it.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why, for the record.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a setting, which makes the run an experiment."),
]
Image = Annotated[str, typer.Option(help="The image built from infra/Dockerfile, as the cluster pulls it.")]


def demo(
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="By default sidespin-demo.")] = None,
) -> None:
    """Run the whole cycle on synthetic competitions, through the real Airflow DAGs."""
    from sidespin.cli.demo import run_demo

    run_demo(folder)


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if it does not exist.")],
    profile: Annotated[
        Literal["cpu", "cuda"], typer.Option(help="Small pretrained encoders, or the papers'.")
    ] = "cpu",
) -> None:
    """Make a workspace."""
    from sidespin.workspace import SETTINGS_FILE, Workspace

    workspace = Workspace.create(folder, profile)
    say(f"Made a workspace. Its settings are in {workspace.folder / SETTINGS_FILE}")
    say(f"Next: sidespin -C {shlex.quote(str(folder))} add SPORT FOLDER")
    if profile == "cuda":
        say(
            "This profile's TimeSformer and VideoMAE weights are CC BY-NC: not for commercial use.", "warning"
        )


def up(
    context: typer.Context,
    airflow_port: Annotated[int, typer.Option(min=1, max=65535, help="Airflow's port.")] = 8080,
    mlflow_port: Annotated[int, typer.Option(min=1, max=65535, help="The MLflow UI's port.")] = 5000,
    serve_port: Annotated[int, typer.Option(min=1, max=65535, help="The port of `serve`.")] = 8000,
) -> None:
    """Run Airflow, the MLflow UI and `serve` on loopback, until Ctrl-C."""
    from sidespin.services.up import up

    up(_open(context), airflow_port, mlflow_port, serve_port)


def serve(
    context: typer.Context,
    host: Annotated[str, typer.Option(help="Any but loopback needs SIDESPIN_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
) -> None:
    """Serve the champions over HTTP, with an upload page, until Ctrl-C."""
    _open(context).serve(host, port)


def add(
    context: typer.Context,
    sport: SportName,
    folders: Annotated[list[str], typer.Argument(metavar="FOLDER...", help="Folders or s3:// prefixes.")],
    date: Annotated[str | None, typer.Option(metavar="YYYY-MM-DD", help="For rows without one.")] = None,
    discipline: Annotated[str | None, typer.Option(help="For rows without one, such as women.")] = None,
    segment: Annotated[str | None, typer.Option(help="For rows without one: short or free.")] = None,
    as_json: AsJson = False,
) -> None:
    """Ingest and validate competitions. One of the same name is replaced."""
    result = _open(context).add(sport, *folders, date=date, discipline=discipline, segment=segment)
    _print(result, lambda: output.show_ingest_result(sport, result), as_json)


def remove(
    context: typer.Context,
    sport: SportName,
    competition: Annotated[str, typer.Argument(help="Its folder's name.")],
    as_json: AsJson = False,
) -> None:
    """Withdraw a competition. The inbox does not bring it back unchanged."""
    result = _open(context).remove(sport, competition)
    _print(result, f"Data version {result.data_version} is without {competition}.", as_json)


def run(
    context: typer.Context,
    sport: SportName,
    overrides: Overrides = None,
    data_version: Annotated[int | None, typer.Option(help="Train on an earlier data version.")] = None,
    as_json: AsJson = False,
) -> None:
    """Take what is new in the inbox all the way to a registered candidate."""

    def show_inbox(ingested: IngestResult) -> None:
        if not as_json and (ingested.changed or ingested.held_back):
            output.show_ingest_result(sport, ingested)

    result = _open(context).run(sport, overrides or (), data_version, on_ingested=show_inbox)
    _print(result, lambda: output.show_run(result), as_json)


def evaluate(context: typer.Context, sport: SportName, version: Version, as_json: AsJson = False) -> None:
    """Judge a version again: on today's data, by today's policy, against today's champion."""
    result = _open(context).evaluate(sport, version)
    _print(result, lambda: output.show_run(result), as_json)


def reproduce(context: typer.Context, sport: SportName, version: Version, as_json: AsJson = False) -> None:
    """Retrain from a version's pinned data and settings, and compare. Registers nothing."""
    result = _open(context).reproduce(sport, version)
    _print(result, lambda: output.show_reproduction(sport, result), as_json)


def tune(
    context: typer.Context,
    sport: SportName,
    search: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUES",
            help="Search this instead of the usual space: a list, {low: A, high: B} or {times: N}.",
        ),
    ] = None,
    trials: Annotated[int | None, typer.Option(metavar="N", help="By default tuning.trials.")] = None,
    folds: Annotated[int | None, typer.Option(metavar="N", help="By default tuning.folds.")] = None,
    as_json: AsJson = False,
) -> None:
    """Search for better settings, on folds of the competitions outside the test set. Registers nothing."""
    result = _open(context).tune(sport, search or (), trials, folds)
    _print(result, lambda: output.show_tuning(result), as_json)


def status(context: typer.Context, sport: AnySport = None, as_json: AsJson = False) -> None:
    """Champion, candidates waiting, data and quarantine. Name a sport to see all of them in full."""
    result = _open(context).status(sport)
    if as_json:
        print_json(result)
    else:
        for name, found in result.items():
            output.show_status(name, found, in_full=sport is not None)


def report(
    context: typer.Context,
    sport: SportName,
    version: Annotated[int | None, typer.Argument(help="By default the newest.")] = None,
    approved: Annotated[bool, typer.Option("--approved", help="The one that it was approved on.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write a version's HTML report, which is also its model card."""
    result = _open(context).report(sport, version, approved)
    _print(result, str(result.report), as_json)


def history(context: typer.Context, sport: SportName, as_json: AsJson = False) -> None:
    """Who decided what, when and why."""
    entries = _open(context).history(sport)
    _print(entries, lambda: output.show_history(sport, entries), as_json)


def monitor(context: typer.Context, sport: SportName, as_json: AsJson = False) -> None:
    """How the live model did on each competition before it was trained on, with any alerts."""
    rows = _open(context).monitor(sport)
    _print(rows, lambda: output.show_track_record(sport, rows), as_json)


def predict(
    context: typer.Context,
    sport: SportName,
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Videos, features or competitions.")],
    version: Annotated[int | None, typer.Option(metavar="N", help="By default the champion.")] = None,
    side: Annotated[
        Literal["left", "right", "near", "far"] | None,
        typer.Option(help="Which player, when two are in view."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write .csv, or the sport's .png, .svg, .xml, .vtt or .html."),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Answer even what does not look like the sport.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Score new video or features. For a competition's folder, also write its standings or stroke list."""

    def show(predicted: list[Predicted]) -> None:
        _print(predicted, lambda: output.show_predictions(sport, predicted), as_json)
        for error in dict.fromkeys(one.error for one in predicted if one.error):
            output.print_error(error)

    # Shown before they are written, so that a full disk does not lose them.
    predicted = _open(context).predict(
        sport, *files, version=version, side=side, out=out, force=force, on_scored=show
    )
    if any(one.error for one in predicted):
        raise typer.Exit(2)


def approve(
    context: typer.Context,
    sport: SportName,
    version: Version,
    reason: Reason = "",
    override: Annotated[bool, typer.Option("--override", help="Although the verdict is not pass.")] = False,
    as_json: AsJson = False,
) -> None:
    """Make a version the champion."""
    result = _open(context).approve(sport, version, reason, override)
    _print(result, f"Version {version} {'is now' if result.record else 'already is'} the champion.", as_json)


def reject(
    context: typer.Context, sport: SportName, version: Version, reason: Reason = "", as_json: AsJson = False
) -> None:
    """Turn a version down. The schedule does not propose it again."""
    result = _open(context).reject(sport, version, reason)
    _print(result, f"Version {version} {'is' if result.record else 'was already'} rejected.", as_json)


def rollback(
    context: typer.Context,
    sport: SportName,
    to: Annotated[int | None, typer.Option(metavar="VERSION", help="By default the one before.")] = None,
    reason: Reason = "",
    as_json: AsJson = False,
) -> None:
    """Go back to an earlier champion."""
    result = _open(context).rollback(sport, to, reason)
    state = "is the champion again" if result.record else "already is the champion"
    _print(result, f"Version {result.champion} {state}.", as_json)


def promote(context: typer.Context, sport: SportName, as_json: AsJson = False) -> None:
    """Act on `approved_by` tags in MLflow, as the promotion DAG does."""
    result = _open(context).promote(sport)
    text = f"The champion is version {result.champion}." if result.champion else "There is no champion."
    _print(result, text, as_json)


def doctor(context: typer.Context, as_json: AsJson = False) -> None:
    """Check settings, store, registry, Ray, decoders and weights, and try the fast paths on a GPU."""
    findings = _open(context).doctor()
    rows = [(one.name, one.state, one.detail) for one in findings]
    _print(findings, lambda: print_table(("check", "state", "detail"), rows), as_json)
    if any(finding.state == "fail" for finding in findings):
        raise typer.Exit(1)


def settings(context: typer.Context, as_json: AsJson = False) -> None:
    """List every setting, with its value in this workspace."""
    from sidespin.settings.load import listed

    resolved = _open(context).settings
    _print(resolved, lambda: print_table(("setting", "value", "meaning"), listed(resolved)), as_json)


def gc(
    context: typer.Context,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be freed.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask, even in a terminal.")] = False,
    as_json: AsJson = False,
) -> None:
    """Free what no data version, registered version or running job needs."""

    def confirm(garbage: list[Garbage]) -> bool:
        if as_json:
            return True
        output.show_garbage(garbage)
        return yes or dry_run or not sys.stdin.isatty() or typer.confirm("Free these?", err=True)

    result = _open(context).gc(dry_run, confirm=confirm)
    text = f"{'Freed' if result.freed else 'Would free'} {decimal(result.bytes)}."
    _print(result, text if result.files else "There is nothing to free.", as_json)


def republish(
    context: typer.Context,
    sport: SportName,
    take_over: Annotated[
        bool, typer.Option("--take-over", help="This copy or backup replaces the store that MLflow follows.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Fill a new or emptied MLflow registry with the store's versions, under their own numbers."""
    result = _open(context).republish(sport, take_over)
    text = f"The registry has every {sport} version; {len(result.published)} had to be published."
    _print(result, text, as_json)


def compile_to(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write them.")],
    image: Image = "sidespin",
) -> None:
    """Write each sport's retraining and promotion pipeline, with this workspace's settings."""
    from sidespin.kubeflow.pipelines import compile_pipelines

    for path in compile_pipelines(_open(context).settings, folder, image):
        say(str(path))


def submit(
    context: typer.Context,
    sport: SportName,
    host: Annotated[str, typer.Option(metavar="URL", help="The address of Kubeflow Pipelines.")],
    image: Image,
    namespace: Annotated[str | None, typer.Option(help="Yours, in a Kubeflow with several users.")] = None,
    overrides: Overrides = None,
    cron: Annotated[str | None, typer.Option(help='Run on this schedule, such as "0 3 * * *".')] = None,
    promotion: Annotated[
        bool, typer.Option("--promotion", help="Act on approvals in MLflow instead.")
    ] = False,
) -> None:
    """Start a retraining in Kubeflow, once or on a schedule. A schedule replaces the earlier one."""
    from sidespin.kubeflow.submission import submit
    from sidespin.sports import sport_named

    sport, settings = sport_named(sport).name, _open(context).settings
    say(submit(settings, sport, host, image, namespace, overrides or (), cron, promotion))


def _open(context: typer.Context) -> Workspace:
    # Whatever libraries print from here on must not end up in the JSON.
    context.with_resource(redirect_stdout(sys.stderr))
    return sidespin.open(context.obj)


def _print(result: object, for_people: str | Callable[[], None], as_json: bool) -> None:
    if as_json:
        print_json(result)
    elif callable(for_people):
        for_people()
    else:
        say(for_people)
