"""The steps of a retraining, in order. The CLI, Airflow and Kubeflow all run them from this table.

state = pin(settings, sport)
for step in STEPS:
    state = run_step(step.name, settings, state)
"""

from dataclasses import dataclass
from importlib import import_module
from typing import Literal

from sidespin.compute.session import ray_session
from sidespin.runs.state import RunState
from sidespin.settings import Settings
from sidespin.storage import open_store


@dataclass(frozen=True)
class Step:
    """The function `name(settings, state) -> state` in the module `sidespin.steps.<name>`."""

    name: str
    summary: str
    devices: Literal["own", "per_task", "per_worker"] | None = None
    """Where it computes: in its own process, in Ray tasks side by side, or in each task's several workers."""

    @property
    def on_ray(self) -> bool:
        """Whether it runs as a job when Ray is an existing cluster."""
        return self.devices is not None

    def __call__(self, settings: Settings, state: RunState) -> RunState:
        """Run in this process."""
        with open_store(settings.store).holding_cached(), ray_session():
            return getattr(import_module(f"sidespin.steps.{self.name}"), self.name)(settings, state)


STEPS = (
    Step("validate", "Select the valid samples, and stop if there is nothing to do."),
    Step("extract", "Extract the features that are not cached, and split the samples.", "per_task"),
    Step("train", "Train the measured fit, and the refit on all data.", "per_worker"),
    Step("evaluate", "Score challenger, champion and baseline on what none has seen.", "own"),
    Step("gate", "Judge the scores by the gate's policy."),
    Step("register", "Register the version in MLflow, with its verdict and report."),
)
TUNING_STEPS = (*STEPS[:2], Step("tune", "Score each trial's settings on folds of competitions.", "per_task"))

STEPS_BY_NAME = {step.name: step for step in (*STEPS, *TUNING_STEPS)}
