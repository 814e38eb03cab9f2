"""The steps of a retraining, in order. The CLI, Airflow and Kubeflow all run them from this table.

ticket = pin(settings, sport)
for step in STEPS:
    ticket = run_step(step.name, settings, ticket)
"""

from dataclasses import dataclass
from importlib import import_module

from sidespin.cluster.lifetime import one_cluster
from sidespin.settings import Settings
from sidespin.steps.ticket import Ticket


@dataclass(frozen=True)
class Step:
    """The function `name(settings, ticket) -> ticket` in the module `sidespin.steps.<name>`."""

    name: str
    summary: str
    on_ray: bool = False
    """Whether it needs a device, and so runs as a job when Ray is an existing cluster."""

    def __call__(self, settings: Settings, ticket: Ticket) -> Ticket:
        """Run in this process."""
        with one_cluster():
            return getattr(import_module(f"sidespin.steps.{self.name}"), self.name)(settings, ticket)


STEPS = (
    Step("validate", "Select the valid samples, and stop if there is nothing to do."),
    Step("extract", "Extract the features that are not cached, and split the samples.", on_ray=True),
    Step("train", "Train the measured fit, and the refit on all data.", on_ray=True),
    Step("evaluate", "Score challenger, champion and baseline on what none has seen.", on_ray=True),
    Step("gate", "Judge the scores by the gate's policy."),
    Step("register", "Register the version in MLflow, with its verdict and report."),
)


def step_named(name: str) -> Step:
    return next(step for step in STEPS if step.name == name)


def run_step(name: str, settings: Settings, ticket: Ticket) -> Ticket:
    """Run a step where it belongs. A ticket that has an outcome passes through."""
    if ticket.outcome:
        return ticket
    step = step_named(name)
    if step.on_ray and settings.ray != "local":
        from sidespin.cluster.jobs import run_as_job

        return run_as_job(step, settings, ticket)
    return step(settings, ticket)
