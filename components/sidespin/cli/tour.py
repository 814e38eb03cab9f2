"""The demo: the whole cycle on synthetic competitions, through the real Airflow DAGs."""

import getpass
import itertools
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from sidespin.cli.data import show_intake
from sidespin.cli.output import say
from sidespin.cli.predict import show_predictions
from sidespin.cli.runs import show_ticket
from sidespin.prediction import Predictor, fetch_bundle, folder_requests
from sidespin.progress import tracked
from sidespin.registry.tracking import Registry
from sidespin.services.rehearsal import Rehearsal, rehearsal
from sidespin.sports import SPORTS
from sidespin.sports.interface import Sport
from sidespin.steps.ticket import Ticket
from sidespin.workspace import Workspace
from sidespin_models.errors import InputError, SidespinError

_FIRST_COMPETITIONS = 6
_RETRAINED = "skating"
"""One sport is enough to show what a new competition costs."""


def tour(folder: Path | None) -> None:
    settings = {name: sport.renderer().SETTINGS for name, sport in SPORTS.items()}
    workspace = Workspace.create(_new_folder(folder), sections=settings | {"schedule": {"settle_seconds": 0}})
    say(f"A demo workspace in {workspace.folder}. All its competitions are synthetic.")
    with rehearsal(workspace) as airflow:
        for sport in SPORTS.values():
            _heading(f"{sport.name}: {_FIRST_COMPETITIONS} competitions arrive in the inbox")
            ticket = _retrain(airflow, sport, range(1, _FIRST_COMPETITIONS + 1))
            _heading(f"{sport.name}: you approve version {ticket.version}, by a tag in MLflow")
            _approve(airflow, ticket)
            _heading(f"{sport.name}: the champion scores video that it has never seen")
            _predict(workspace, sport)
        _heading(f"{_RETRAINED}: one more competition arrives, and only its videos are extracted")
        ticket = _retrain(
            airflow, SPORTS[_RETRAINED], range(_FIRST_COMPETITIONS + 1, _FIRST_COMPETITIONS + 2)
        )
    _say_what_next(workspace, ticket)


def _new_folder(folder: Path | None) -> Path:
    if folder is None:
        names = itertools.chain(["sidespin-demo"], (f"sidespin-demo-{n}" for n in itertools.count(2)))
        return next(Path(name) for name in names if not Path(name).exists())
    if folder.is_dir() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Name a new folder for the demo.")
    return folder


def _heading(text: str) -> None:
    say()
    say(text, "bold cyan")


def _retrain(airflow: Rehearsal, sport: Sport, numbers: range) -> Ticket:
    inbox = Path(airflow.workspace.settings.inbox, sport.name)
    for number in tracked(numbers, "Rendering"):
        sport.renderer().render(inbox / f"synthetic-{number}", number)
    show_intake(sport.name, airflow.ingest(sport.name))
    ticket = airflow.retrain(sport.name)
    show_ticket(airflow.workspace, ticket)
    return ticket


def _approve(airflow: Rehearsal, ticket: Ticket) -> None:
    if ticket.verdict != "pass" or ticket.version is None:
        raise SidespinError(
            f"The gate refused the demo's {ticket.sport} model, which it should not. See its report."
        )
    Registry(airflow.workspace.settings, ticket.sport).tag_approval(ticket.version, getpass.getuser())
    say(f"The promotion DAG made version {airflow.promote(ticket.sport)} the champion.", "pass")


def _predict(workspace: Workspace, sport: Sport) -> None:
    event = workspace.folder / "new" / sport.name
    sport.renderer().render(event, _FIRST_COMPETITIONS + 2)
    with tempfile.TemporaryDirectory(prefix="sidespin-") as scratch:
        predictor = Predictor(fetch_bundle(workspace.settings, sport.name, None, Path(scratch)))
        show_predictions(sport, predictor.predict(folder_requests(sport, event, {})[:4]))


def _say_what_next(workspace: Workspace, ticket: Ticket) -> None:
    program = "sidespin" if shutil.which("sidespin") else Path(sys.executable).with_name("sidespin")
    prefix = shlex.join([str(program), "-C", str(workspace.folder)])
    decision = "approve" if ticket.verdict == "pass" else "reject"
    _heading(f"Open the reports in {workspace.reports}, then try:")
    say(f"  {prefix} status")
    say(f"  {prefix} {decision} {ticket.sport} {ticket.version}")
    say(f"  {prefix} predict {ticket.sport} {shlex.quote(str(workspace.folder / 'new' / ticket.sport))}")
    say(f"  {prefix} up")
