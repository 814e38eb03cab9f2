"""The `sidespin` command. Each command imports what it needs when it runs, so that help is quick."""

import atexit
import gc
import logging
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from sidespin.cli import commands
from sidespin.cli.output import ConsoleHandler, print_error
from sidespin_models.errors import InputError, SidespinError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, add_completion=False)

_GROUPS = {
    "Start": (commands.demo, commands.init, commands.up, commands.serve),
    "Data": (commands.add, commands.remove),
    "Train": (commands.run, commands.evaluate, commands.reproduce, commands.tune),
    "Look": (commands.status, commands.report, commands.history, commands.monitor, commands.predict),
    "Decide": (commands.approve, commands.reject, commands.rollback, commands.promote),
    "Operate": (commands.doctor, commands.settings, commands.gc, commands.republish),
}
for panel, group in _GROUPS.items():
    for command in group:
        app.command(rich_help_panel=panel)(command)

kubeflow = typer.Typer(no_args_is_help=True, help="Compile or submit the Kubeflow pipelines.")
kubeflow.command("compile")(commands.compile_to)
kubeflow.command()(commands.submit)
app.add_typer(kubeflow, name="kubeflow", rich_help_panel="Operate")


@app.callback()
def choose_workspace(
    context: typer.Context,
    workspace: Annotated[
        Path | None,
        typer.Option("-C", metavar="WORKSPACE", help="By default SIDESPIN_WORKSPACE, else this folder."),
    ] = None,
) -> None:
    """Retrain, gate and promote the figure-skating and table-tennis models."""
    context.obj = workspace


def main() -> None:
    _collect_rarely()
    for logger in map(logging.getLogger, ("sidespin", "sidespin_models")):
        logger.handlers, logger.propagate = [ConsoleHandler()], False
        logger.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app()
    except SidespinError as error:
        print_error(str(error))
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        print_error(f"{error}. Once that is mended, run the same command again.")
        sys.exit(1)


def _collect_rarely() -> None:
    """Searching the libraries' many objects for garbage would take a third of a quick command's time."""
    gc.set_threshold(100_000)

    @atexit.register
    def skip_last_collection() -> None:
        if "triton" not in sys.modules:  # It would list its uncollected objects as leaks.
            gc.freeze()
