"""The `kubeflow` commands."""

from pathlib import Path
from typing import Annotated

import typer

from sidespin.cli.arguments import Overrides, SportName, workspace_of
from sidespin.cli.output import say

app = typer.Typer(no_args_is_help=True, help="Compile or submit the Kubeflow pipelines.")

Image = Annotated[str, typer.Option(help="The image built from infra/Dockerfile, as the cluster pulls it.")]


@app.command("compile")
def compile_to(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write them.")],
    image: Image = "sidespin",
) -> None:
    """Write each sport's retraining and promotion pipeline, with this workspace's settings."""
    from sidespin.kubeflow import compile_pipelines

    for path in compile_pipelines(workspace_of(context).settings, folder, image):
        say(str(path))


@app.command()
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
    from sidespin import kubeflow

    settings = workspace_of(context).settings
    say(kubeflow.submit(settings, sport, host, image, namespace, overrides or (), cron, promotion))
