"""Runs the steps one after another in this process, as the command line does."""

from collections.abc import Sequence

from pydantic import BaseModel

from sidespin.cluster.lifetime import one_cluster
from sidespin.notices import notify
from sidespin.registry.ledger import read_ledger
from sidespin.settings import Settings
from sidespin.steps import STEPS, run_step
from sidespin.steps.pin import pin_reproduction
from sidespin.steps.records import Training
from sidespin.steps.run import Run
from sidespin.steps.ticket import Ticket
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


def run_steps(settings: Settings, ticket: Ticket, names: Sequence[str] = _ALL_STEPS) -> Ticket:
    with one_cluster():
        for name in names:
            try:
                ticket = run_step(name, settings, ticket)
            except Exception as error:
                notify(f"The {ticket.sport} run failed in {name}: {error}")
                raise
    return ticket


def reproduce(settings: Settings, sport: str, version: int) -> Reproduction:
    """Train a version again from its pinned data and settings, and compare. Registers nothing."""
    store = open_store(settings.store)
    ticket = run_steps(settings, pin_reproduction(settings, sport, version), ("extract", "train"))
    if ticket.outcome:
        raise InputError(f"Version {version} cannot be reproduced. {ticket.message}")
    original = Training.load(store, read_ledger(store, sport).proposal(version).training)
    again = Run(settings, ticket).training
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
    )
