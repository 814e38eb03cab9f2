"""Makes versions quickly, for tests of what follows training, by running the Ray workers' code here."""

import torch

from sidespin.cluster.capacity import Placement
from sidespin.cluster.extraction import ExtractionWorker
from sidespin.runner import run_steps
from sidespin.steps.pin import pin
from sidespin.steps.records import Training
from sidespin.steps.run import Run, feature_names
from sidespin.storage.features import stored_features
from sidespin.training.members import lesson_for
from sidespin.training.worker import work


def extracted_here(workspace, sport="skating", overrides=()):
    """The run, once its features are cached and its samples split."""
    settings = workspace.settings
    run = Run(settings, run_steps(settings, pin(settings, sport, overrides), ["validate"]))
    if run.ticket.outcome:
        return run
    cached = stored_features(run.store)
    named = zip(feature_names(run.recipe, run.selection.samples), run.selection.samples, strict=True)
    worker = ExtractionWorker()
    worker.load(settings.store, sport, run.recipe, Placement(lanes=1, cpus=1, gpus=0))
    list(worker.extract([{name: sample} for name, sample in named if name not in cached]))
    return Run(settings, run_steps(settings, run.ticket, ["extract"]))


def trained_here(workspace, sport="skating", overrides=()):
    run = extracted_here(workspace, sport, overrides)
    if not run.ticket.outcome and not Training.find(run.store, run.training_name):
        members = run.sport.family().members(run.recipe, lesson_for(run, "measured"))
        work(run, members, rank=0, size=1, device=torch.device("cpu"))
    return run


def registered_here(workspace, sport="skating", overrides=()):
    """The finished run's ticket."""
    return run_steps(
        workspace.settings, trained_here(workspace, sport, overrides).ticket, ["evaluate", "gate", "register"]
    )
