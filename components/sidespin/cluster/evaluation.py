"""Evaluates on a GPU worker. The job's driver stays on the head, where it can say what it waits for."""

import logging
from logging.handlers import BufferingHandler

from sidespin.compute.resources import Capacity, Placement, uses_gpus
from sidespin.compute.session import connect
from sidespin.compute.waiting import Wait
from sidespin.runs.context import RunContext
from sidespin.runs.records import Evaluation
from sidespin.runs.state import RunState
from sidespin.settings import Settings
from sidespin.steps import STEPS_BY_NAME
from sidespin_models.errors import SidespinError

log = logging.getLogger(__name__)

_MOST_WARNINGS = 1000


def evaluate_on_cluster(settings: Settings, state: RunState) -> RunState:
    """Without a GPU, or with nothing left to do, the step runs in this process."""
    import ray

    connect(settings)
    run = RunContext(settings, state)
    compute = run.plan.compute
    on_gpu = uses_gpus(settings, compute, Capacity.of_cluster().gpus)
    if not on_gpu or Evaluation.find(run.store, run.evaluation_key):
        return STEPS_BY_NAME["evaluate"](settings, state)
    placement = Capacity.usable(settings, compute).place(settings, compute, tasks=1, workers=1, cpus=1)
    task = ray.remote(num_cpus=0, num_gpus=1, max_retries=compute.restarts)(_evaluate)
    wait = Wait(settings, compute, placement.demand(workers=1))
    try:
        state, warnings = wait.for_result(task.remote(settings, state, placement))
    except ray.exceptions.RayTaskError as error:
        raise (error.cause if isinstance(error.cause, SidespinError) else error) from None
    for warning in warnings:
        log.warning("%s", warning)
    return state


def _evaluate(settings: Settings, state: RunState, placement: Placement) -> tuple[RunState, list[str]]:
    """Also returns the warnings, as a worker's own log reaches nobody. Ray ends a GPU task's process."""
    kept = BufferingHandler(_MOST_WARNINGS)
    kept.setLevel(logging.WARNING)
    for name in ("sidespin", "sidespin_models"):
        logging.getLogger(name).addHandler(kept)
    placement.prepare_worker()
    state = STEPS_BY_NAME["evaluate"](settings, state)
    return state, [record.getMessage() for record in kept.buffer]
