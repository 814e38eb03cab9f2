"""Commands to start with."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from sidespin.cli.arguments import workspace_of
from sidespin.cli.output import say


class Profile(StrEnum):
    cpu = "cpu"
    cuda = "cuda"


def demo(
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="By default sidespin-demo.")] = None,
) -> None:
    """Run the whole cycle on synthetic competitions, through the real Airflow DAGs."""
    from sidespin.cli.demo import run_demo

    run_demo(folder)


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if it does not exist.")],
    profile: Annotated[
        Profile, typer.Option(help="Small pretrained encoders, or the papers'.")
    ] = Profile.cpu,
) -> None:
    """Make a workspace."""
    import shlex

    from sidespin.workspace import SETTINGS_FILE, Workspace

    workspace = Workspace.create(folder, profile.value)
    say(f"Made a workspace. Its settings are in {workspace.folder / SETTINGS_FILE}")
    say(f"Next: sidespin -C {shlex.quote(str(folder))} add SPORT FOLDER")
    if profile is Profile.cuda:
        say(
            "This profile's TimeSformer and VideoMAE weights are CC BY-NC: not for commercial use.", "warning"
        )


def up(
    context: typer.Context,
    airflow_port: Annotated[int, typer.Option(min=1, max=65535, help="Airflow's port.")] = 8080,
    mlflow_port: Annotated[int, typer.Option(min=1, max=65535, help="The MLflow UI's port.")] = 5000,
) -> None:
    """Run Airflow and the MLflow UI on loopback, until Ctrl-C."""
    from sidespin.services import up as services

    services.up(workspace_of(context), airflow_port, mlflow_port)
