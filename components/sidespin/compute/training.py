"""Trains the members as Ray tasks, side by side as devices allow, and then assembles them.

A member that spans several workers is run by Ray Train. Either kind is started again when a worker is lost,
and resumes from its checkpoint in the store. Ray's own restarts cannot tell that from a fault of the user's.
"""

import itertools
import logging
import tempfile
import uuid
from collections import Counter, deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from sidespin.compute.resources import Capacity, Placement
from sidespin.compute.session import connect
from sidespin.compute.waiting import Wait
from sidespin.inference.bundle import FitName
from sidespin.runs.context import RunContext
from sidespin.training.assembly import commit_training
from sidespin.training.members import finish_member, fits_of, train_fit
from sidespin_models.errors import InfrastructureError, SidespinError
from sidespin_models.training.context import TrainContext

log = logging.getLogger(__name__)

_POLL_SECONDS = 2


def train_on_ray(run: RunContext, members: Sequence[str], report_progress: Callable[[], None]) -> None:
    import ray

    connect(run.settings)
    compute = run.plan.compute
    capacity = Capacity.usable(run.settings, compute, compute.workers)
    bare = RunContext(run.settings, run.state)  # Without the records that it has loaded.

    def run_tasks(work: Callable[..., None], jobs: Sequence[tuple], workers: int, grow_to: int) -> None:
        placement = capacity.place(run.settings, compute, len(jobs), workers, cpus=1, grow_to=grow_to)
        # A task that only waits for Ray Train's workers must leave the devices to them.
        cpus, gpus = (placement.cpus, placement.gpus) if workers == 1 else (0, 0)
        task = ray.remote(max_retries=0, num_cpus=cpus, num_gpus=gpus)(work)
        tasks = [partial(task.remote, bare, *job, placement) for job in jobs]
        wait = Wait(run.settings, compute, placement.demand(workers))
        _see_through(tasks, placement.concurrency, wait, report_progress)

    if members:
        sequences = [fits_of(run)] if run.recipe.refit_waits() else [(fit,) for fit in fits_of(run)]
        run_tasks(_member, list(itertools.product(members, sequences)), compute.workers, grow_to=len(members))
    run_tasks(_assembly, [(members,)], workers=1, grow_to=1)


def _see_through(
    tasks: Sequence[Callable[[], Any]], concurrency: int, wait: Wait, report_progress: Callable[[], None]
) -> None:
    """`tasks` each submit a Ray task."""
    import ray

    waiting, running, failures = deque(tasks), dict[Any, Callable[[], Any]](), Counter[object]()
    try:
        while waiting or running:
            while waiting and len(running) < concurrency:
                task = waiting.popleft()
                running[task()] = task
            report_progress()
            for result in ray.wait(list(running), timeout=_POLL_SECONDS)[0]:
                task = running.pop(result)
                try:
                    ray.get(result)
                except ray.exceptions.RayError as error:
                    failures[task] += 1
                    _raise_unless_resumable(error, failures[task], wait.compute.restarts)
                    waiting.appendleft(task)
            wait.check()
    finally:
        for result in running:
            ray.cancel(result, force=True)


def _raise_unless_resumable(error: Exception, failures: int, restarts: int) -> None:
    cause = getattr(error, "cause", error)
    if isinstance(cause, SidespinError):
        raise cause from None
    if failures > restarts:
        raise InfrastructureError(
            f"Training failed {failures} times. What it finished is kept, so run the same command again "
            f"once the cause is gone.\n{error}"
        ) from None
    log.warning("A training worker was lost (%s). Resuming from the last checkpoint.", type(cause).__name__)


def _member(run: RunContext, member: str, fits: Sequence[FitName], placement: Placement) -> None:
    if run.plan.compute.workers == 1:
        finish_member(run, member, fits, partial(train_fit, run, member, _context(placement)))
    else:
        finish_member(run, member, fits, partial(_fit_with_ray_train, run, member, placement))


def _assembly(run: RunContext, members: Sequence[str], placement: Placement) -> None:
    commit_training(run, members, _context(placement).device)


def _fit_with_ray_train(run: RunContext, member: str, placement: Placement, fit: FitName) -> None:
    from ray.train import RunConfig, ScalingConfig, WorkerGroupError
    from ray.train.torch import TorchTrainer

    from sidespin.compute.process_group import ProcessGroupConfig

    scaling = ScalingConfig(
        num_workers=run.plan.compute.workers,
        use_gpu=bool(placement.gpus),
        resources_per_worker={"CPU": placement.cpus, "GPU": placement.gpus},
    )
    # A name that Ray Train has seen would resume that run. Its folder holds nothing that is needed again.
    with tempfile.TemporaryDirectory(prefix="sidespin-", ignore_cleanup_errors=True) as scratch:
        config = RunConfig(name=f"{member}-{fit}-{uuid.uuid4().hex[:8]}", storage_path=scratch)
        try:
            TorchTrainer(
                lambda: train_fit(run, member, _context(placement), fit),
                torch_config=ProcessGroupConfig(backend="nccl" if placement.gpus else "gloo"),
                scaling_config=scaling,
                run_config=config,
            ).fit()
        except WorkerGroupError as error:
            faults = error.worker_failures.values()
            raise next((fault for fault in faults if isinstance(fault, SidespinError)), error) from None


def _context(placement: Placement) -> TrainContext:
    """This worker's device, and Ray Train's process group if there is one."""
    return TrainContext(placement.prepare_worker(), torch.distributed.group.WORLD)
