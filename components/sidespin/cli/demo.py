"""The demo: the whole cycle on synthetic competitions, through the real Airflow DAGs."""

import getpass
import itertools
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from sidespin.cli.output import say, show_ingest_result, show_predictions, show_run, show_track_record
from sidespin.compute.session import preloaded_for_many_runs
from sidespin.inference.requests import folder_requests
from sidespin.interface.sport import Sport
from sidespin.progress import tracked
from sidespin.registry.tracking import Registry
from sidespin.runs.state import RunState
from sidespin.services.dag_runner import DagRunner, dag_runner
from sidespin.sports import SPORTS
from sidespin.workspace import Workspace
from sidespin.workspace.predictions import fetch_predictor
from sidespin_models.errors import InputError, SidespinError

_FIRST_COMPETITIONS = 6
_RETRAINED = "skating"
"""One sport is enough to show what a new competition costs."""
_PLAYED = "rallies"
"""Its answers make a page that plays them."""


def run_demo(folder: Path | None) -> None:
    settings = {name: sport.synthetic.SETTINGS for name, sport in SPORTS.items()}
    workspace = Workspace.create(_new_folder(folder), sections=settings | {"schedule": {"settle_seconds": 0}})
    say(f"A demo workspace in {workspace.folder}. All its competitions are synthetic.")
    with preloaded_for_many_runs(), dag_runner(workspace) as airflow:
        for sport in SPORTS.values():
            _heading(f"{sport.name}: {_FIRST_COMPETITIONS} competitions arrive in the inbox")
            state = _retrain(airflow, sport, range(1, _FIRST_COMPETITIONS + 1))
            _heading(f"{sport.name}: you approve version {state.version}, by a tag in MLflow")
            _approve(airflow, state)
            _heading(f"{sport.name}: the champion scores video that it has never seen")
            _predict(workspace, sport)
        _heading(f"{_RETRAINED}: one more competition arrives, and only its videos are extracted")
        state = _retrain(airflow, SPORTS[_RETRAINED], range(_FIRST_COMPETITIONS + 1, _FIRST_COMPETITIONS + 2))
    _heading(f"{_RETRAINED}: how the live model did on it, before anything was trained on it")
    show_track_record(_RETRAINED, workspace.monitor(_RETRAINED))
    _say_what_next(workspace, state)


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


def _retrain(airflow: DagRunner, sport: Sport, numbers: range) -> RunState:
    inbox = Path(airflow.workspace.settings.inbox, sport.name)
    for number in tracked(numbers, "Rendering"):
        sport.synthetic.render(inbox / f"synthetic-{number}", number)
    show_ingest_result(sport.name, airflow.ingest(sport.name))
    state = airflow.retrain(sport.name)
    show_run(airflow.workspace.result_of(state))
    return state


def _approve(airflow: DagRunner, state: RunState) -> None:
    if state.verdict != "pass" or state.version is None:
        raise SidespinError(
            f"The gate refused the demo's {state.sport} model, which it should not. See its report."
        )
    Registry(airflow.workspace.settings, state.sport).tag_approval(state.version, getpass.getuser())
    say(f"The promotion DAG made version {airflow.promote(state.sport)} the champion.", "pass")


def _predict(workspace: Workspace, sport: Sport) -> None:
    event = workspace.folder / "new" / sport.name
    sport.synthetic.render(event, _FIRST_COMPETITIONS + 2)
    with tempfile.TemporaryDirectory(prefix="sidespin-") as scratch:
        predictor = fetch_predictor(workspace.settings, sport, None, Path(scratch))
        shown = 1 if sport.footage.untrimmed else 4  # A video of play has a row for each stroke.
        show_predictions(sport.name, predictor.predict(folder_requests(sport, event, {})[:shown]))


def _say_what_next(workspace: Workspace, state: RunState) -> None:
    program = "sidespin" if shutil.which("sidespin") else Path(sys.executable).with_name("sidespin")
    prefix = shlex.join([str(program), "-C", str(workspace.folder)])
    decision = "approve" if state.verdict == "pass" else "reject"
    _heading(f"Open the reports in {workspace.reports}, then try:")
    say(f"  {prefix} status")
    say(f"  {prefix} monitor {state.sport}")
    say(f"  {prefix} {decision} {state.sport} {state.version}")
    say(f"  {prefix} predict {state.sport} {shlex.quote(str(workspace.folder / 'new' / state.sport))}")
    rallies, page = workspace.folder / "new" / _PLAYED, workspace.reports / f"{_PLAYED}.html"
    say(f"  {prefix} {shlex.join(['predict', _PLAYED, str(rallies), '--out', str(page)])}")
    say(f"  {prefix} up")
