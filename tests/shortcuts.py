"""Makes versions quickly, for tests of what follows training, by running the Ray workers' code here."""

import subprocess
from contextlib import closing, contextmanager
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

from sidespin.compute.extraction import ExtractionWorker
from sidespin.compute.resources import Placement
from sidespin.inference import smoke_test
from sidespin.orchestration.runner import run_steps
from sidespin.runs.context import RunContext
from sidespin.runs.records import TrainedModel
from sidespin.steps import register
from sidespin.steps.pin import pin
from sidespin.training.assembly import commit_training
from sidespin.training.members import finish_member, fits_of, train_fit, training_data
from sidespin.tuning.worker import TrialWorker
from sidespin_models.training.context import TrainContext

ON_CPU = Placement(concurrency=1, cpus=1, gpus=0)


def extracted_here(workspace, sport="skating", overrides=(), placement=ON_CPU):
    """The run, once its features are cached and its samples split."""
    settings = workspace.settings
    with workers_here(placement):
        return RunContext(
            settings, run_steps(settings, pin(settings, sport, overrides), ["validate", "extract"])
        )


def trained_here(workspace, sport="skating", overrides=(), placement=ON_CPU):
    run = extracted_here(workspace, sport, overrides, placement)
    if not run.state.outcome and not TrainedModel.find(run.store, run.training_key):
        _train(placement, run, run.sport.family.members(run.recipe, training_data(run, "measured")))
    return run


def registered_here(workspace, sport="skating", overrides=()):
    """The finished run's state."""
    state = trained_here(workspace, sport, overrides).state
    with quick_registration():
        return run_steps(workspace.settings, state, ["evaluate", "gate", "register"])


@contextmanager
def workers_here(placement=ON_CPU):
    """The steps run their workers' code in this process, where each Ray worker would import PyTorch anew."""
    with (
        patch("sidespin.steps.extract.extract_on_ray", partial(_extract, placement)),
        patch("sidespin.steps.train.train_on_ray", partial(_train, placement)),
        patch("sidespin.steps.tune._score", partial(_tune, placement)),
    ):
        yield


def _extract(placement, run, recipe, missing):
    worker = ExtractionWorker()
    worker.load(run.settings.store, run.sport.name, recipe, placement)
    return sum(outcome.usable for outcome in worker.extract([{name: one} for name, one in missing.items()]))


def _train(placement, run, members, report_progress=None):
    context = TrainContext(placement.prepare_worker())
    for member in members:
        finish_member(run, member, fits_of(run), partial(train_fit, run, member, context))
    commit_training(run, members, context.device)


def _tune(placement, search, trials, report_progress):
    with closing(TrialWorker(search, placement.prepare_worker())) as worker:
        for trial in trials:
            while not worker.advance(trial):
                report_progress()
    return {}


@contextmanager
def quick_registration():
    """Checks models in this process, and leaves the plots, which take seconds, out of their reports."""

    def without_plots(inputs, render=register.render):
        with patch("sidespin.report.page.data_uri", lambda figure: "data:,"):
            return render(inputs)

    with _smoke_tests_here(), patch.object(register, "render", without_plots):
        yield


def _smoke_tests_here():
    def run(command, **_):
        try:
            smoke_test._main(*command[command.index(smoke_test.__name__) + 1 :])
        except (SystemExit, Exception) as error:
            return subprocess.CompletedProcess(command, 1, stderr=str(error))
        return subprocess.CompletedProcess(command, 0)

    return patch.object(smoke_test, "subprocess", SimpleNamespace(run=run, DEVNULL=None))
