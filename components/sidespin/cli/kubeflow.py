"""The `kubeflow` commands."""

import typer

app = typer.Typer(no_args_is_help=True, help="Compile or submit the Kubeflow pipelines.")
