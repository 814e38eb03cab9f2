"""Runs the steps one after another in this process, as the command line does."""

from collections.abc import Sequence

from pydantic import BaseModel

from sidespin.compute.session import ray_session
from sidespin.notifications import notify
from sidespin.registry.ledger import read_ledger
from sidespin.runs.context import RunContext
from sidespin.runs.records import TrainedModel
from sidespin.runs.state import RunState
from sidespin.settings import Settings
from sidespin.steps import STEPS, STEPS_BY_NAME
from sidespin.steps.pin import pin_reproduction
from sidespin.storage import open_store
from sidespin_models.errors import InputError

_ALL_STEPS = tuple(step.name for step in STEPS)
_METRIC_TOLERANCE = 0.02


class Reproduction(BaseModel):
    version: int
    identical: bool
    """Whether the weights are the same, byte for byte."""
    reproduced: bool
    """Whether each metric is within 2% of the original, or within 0.02."""
    original: dict[str, float]
    metrics: dict[str, float]
    changed: dict[str, str]
    """The software and device that the version was trained with, where they are different now."""


def run_steps(settings: Settings, state: RunState, names: Sequence[str] = _ALL_STEPS) -> RunState:
    with ray_session():
        for name in names:
            try:
                state = run_step(name, settings, state)
            except Exception as error:
                notify(f"The {state.sport} run failed in {name}: {error}")
                raise
    return state


def reproduce(settings: Settings, sport: str, version: int) -> Reproduction:
    """Train a version again from its pinned data and settings, and compare. Registers nothing."""
    store = open_store(settings.store)
    state = run_steps(settings, pin_reproduction(settings, sport, version), ("extract", "train"))
    if state.outcome:
        raise InputError(f"Version {version} cannot be reproduced. {state.message}")
    original = TrainedModel.load(store, read_ledger(store, sport).candidate(version).training)
    again = RunContext(settings, state).training
    close = (
        abs(again.metrics.get(name, float("nan")) - value) <= _METRIC_TOLERANCE * max(1, abs(value))
        for name, value in original.metrics.items()
    )
    return Reproduction(
        version=version,
        identical=again.bundle == original.bundle,
        reproduced=all(close),
        original=original.metrics,
        metrics=again.metrics,
        changed={name: was for name, was in original.software.items() if again.software.get(name) != was},
    )


def run_step(name: str, settings: Settings, state: RunState) -> RunState:
    """Run a step where it belongs. A state that has an outcome passes through."""
    if state.outcome:
        return state
    step = STEPS_BY_NAME[name]
    if step.on_ray and settings.ray != "local":
        from sidespin.cluster.jobs import run_as_job

        state = run_as_job(step, settings, state)
    else:
        state = step(settings, state)
    if name == "extract":  # Not inside the step: a job on a cluster need not know the webhook.
        from sidespin.runs.live_answers import announce_alerts

        announce_alerts(RunContext(settings, state))
    return state
