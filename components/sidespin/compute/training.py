"""Runs the training workers with Ray Train, and starts them again when one is lost."""

import logging
import tempfile
import threading
import uuid
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial

from sidespin.compute.resources import Capacity, Placement
from sidespin.compute.session import connect
from sidespin.runs.context import RunContext
from sidespin.runs.state import RunState
from sidespin.settings import Settings
from sidespin_models.errors import InfrastructureError, SidespinError

log = logging.getLogger(__name__)


def start_training(run: RunContext, members: Sequence[str]) -> Future[None]:
    connect(run.settings)
    compute = run.plan.compute
    placement = Capacity.of_cluster().place(run.settings, compute, len(members), compute.workers, cpus=1)
    outcome: Future[None] = Future()

    def fit() -> None:
        try:
            _fit_with_restarts(run, members, placement)
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)

    # In the main thread, Ray Train would take over Ctrl-C and turn it into exit status 0.
    threading.Thread(target=fit, daemon=True).start()
    return outcome


def _fit_with_restarts(run: RunContext, members: Sequence[str], placement: Placement) -> None:
    """Ray Train's own restarts would also repeat a fault that its message already explains."""
    from ray.train import RunConfig, ScalingConfig, WorkerGroupError
    from ray.train.torch import TorchTrainer
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    compute = run.plan.compute
    # Lanes of one worker need no process group, whose rendezvous would listen on every interface.
    trainer = TorchTrainer if compute.workers > 1 else DataParallelTrainer
    loop = partial(_worker, run.settings, run.state, members, placement)
    scaling = ScalingConfig(
        num_workers=placement.lanes * compute.workers,
        use_gpu=bool(placement.gpus),
        resources_per_worker={"CPU": placement.cpus, "GPU": placement.gpus},
    )
    for restarts_left in range(compute.restarts, -1, -1):
        try:
            # Checkpoints go to the store, so Ray's own folder holds nothing that is needed again.
            with tempfile.TemporaryDirectory(prefix="sidespin-", ignore_cleanup_errors=True) as scratch:
                config = RunConfig(
                    name=f"{run.training_key[:8]}-{uuid.uuid4().hex[:8]}", storage_path=scratch
                )
                trainer(lambda: loop(), scaling_config=scaling, run_config=config).fit()
            return
        except WorkerGroupError as error:
            for fault in error.worker_failures.values():
                if isinstance(fault, SidespinError):
                    raise fault from None
            if not restarts_left:
                raise InfrastructureError(
                    f"Training failed {compute.restarts + 1} times. What it finished is kept, so run the "
                    f"same command again once the cause is gone.\n{error}"
                ) from None
            cause = type(next(iter(error.worker_failures.values()), error)).__name__
            log.warning("A training worker was lost (%s). Resuming from the last checkpoint.", cause)


def _worker(settings: Settings, state: RunState, members: Sequence[str], placement: Placement) -> None:
    import ray.train.torch
    import torch

    from sidespin.training.worker import work

    torch.set_num_threads(placement.threads)
    device = ray.train.torch.get_device()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    context = ray.train.get_context()
    work(RunContext(settings, state), members, context.get_world_rank(), context.get_world_size(), device)
