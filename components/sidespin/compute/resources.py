"""How many workers a cluster can run side by side, and what each of them gets."""

from __future__ import annotations

import logging
import os
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Self

from sidespin.compute.waiting import Demand, Wait, node_amounts
from sidespin.runs.lineage import code_version
from sidespin.settings import Compute, Settings
from sidespin_models.errors import InfrastructureError, InputError
from sidespin_models.gpu.checks import start_checks

if TYPE_CHECKING:
    import torch

log = logging.getLogger(__name__)

_MOST_THREADS = 8


@dataclass(frozen=True)
class Placement:
    concurrency: int
    """How many tasks run side by side. On an existing cluster, some may have to wait for a node."""
    cpus: float
    """For each worker, as is `gpus`."""
    gpus: int
    fast: bool = True
    version: str | None = None
    """The driver's sidespin, on an existing cluster, whose nodes may be of different ages."""

    def demand(self, workers: int) -> Demand:
        return Demand(workers, "GPU", self.gpus) if self.gpus else Demand(workers, "CPU", self.cpus)

    @property
    def threads(self) -> int:
        """Ray sets OMP_NUM_THREADS for a worker to its cores, unless the user has set it."""
        return _MOST_THREADS if self.gpus else int(os.environ.get("OMP_NUM_THREADS") or max(1, self.cpus))

    def prepare_worker(self) -> torch.device:
        """Set this process up as one of the workers, and give its device. Ray has chosen the GPU."""
        import torch
        from threadpoolctl import threadpool_limits

        from sidespin_models.encoders.cores import keep_freed_memory

        if self.version and self.version != code_version():
            raise InputError(
                f"A Ray worker has sidespin {code_version()}, and the head has {self.version}. "
                "Install the same on every node."
            )
        # NumPy gets only small products, and on a busy machine its threads spin while they await each other.
        threadpool_limits(1, "blas")
        torch.set_num_threads(self.threads)
        keep_freed_memory()
        start_checks("on" if self.fast else "off")
        if not self.gpus:
            return torch.device("cpu")
        if problem := _gpu_problem():
            raise _unusable(problem)
        return torch.device("cuda", torch.cuda.current_device())


@dataclass(frozen=True)
class Capacity:
    """What the nodes that are up have."""

    node_cpus: list[float]
    gpus: int
    gpu_problem: str | None = None
    """Why GPUs that Ray counts are left out."""

    @classmethod
    def of_cluster(cls) -> Self:
        return cls(node_amounts("CPU"), int(sum(node_amounts("GPU"))))

    @classmethod
    def usable(cls, settings: Settings, compute: Compute, workers: int = 1) -> Self:
        """An existing cluster is first made to grow, until it has room for the workers of one task.

        This machine's GPUs count once a kernel has run. A cluster's are tried by each worker.
        """
        import ray

        capacity = cls.of_cluster()
        if settings.ray != "local":
            _grow(settings, compute, workers, uses_gpus(settings, compute, capacity.gpus))
            return cls.of_cluster()
        if compute.device == "cpu" or not capacity.gpus:
            return capacity
        problem = _try_gpu(ray.get_runtime_context().get_node_id())
        return replace(capacity, gpus=0, gpu_problem=problem) if problem else capacity

    def place(
        self, settings: Settings, compute: Compute, tasks: int, workers: int, cpus: int, grow_to: int = 1
    ) -> Placement:
        """Room for some tasks. A task has `workers`, each of which is best off with at least `cpus`.

        `grow_to` is how many tasks at once are worth adding nodes to an existing cluster for.
        """
        local = settings.ray == "local"
        placement = partial(Placement, fast=compute.fast, version=None if local else code_version())
        least = 1 if local else grow_to
        if uses_gpus(settings, compute, self.gpus):
            if self.gpu_problem:
                raise _unusable(self.gpu_problem)
            if self.gpus < workers:
                raise _too_few_gpus(settings, workers, self.gpus)
            room = self.gpus // workers
            concurrency = min(tasks, compute.lanes or max(least, room))
            # GPU nodes are dear, so they are added only for settings that ask for them.
            grows = uses_gpus(settings, compute, available=0) and not local
            return placement(concurrency if grows else min(concurrency, room), cpus=0, gpus=1)
        if self.gpu_problem:
            log.warning("The CPU is used, since PyTorch cannot compute on the GPU: %s", self.gpu_problem)
        if settings.profile == "cuda" and compute.device == "auto":
            log.warning("The cuda profile found no GPU, and will be very slow on CPUs.")

        concurrency = min(tasks, compute.lanes or max(least, self._fitting(cpus) // workers))
        for each in range(_MOST_THREADS, 0, -1):
            # A cluster's tasks queue for further nodes, and do not crowd onto the first.
            at_once = concurrency if local or each > cpus else 1
            if self._fitting(each) >= at_once * workers:
                return placement(concurrency, each, gpus=0)
        # More workers than cores share them.
        return placement(concurrency, 1 / (concurrency * workers) - 1e-4, gpus=0)

    def _fitting(self, cpus: int) -> int:
        return sum(int(node // cpus) for node in self.node_cpus)


def uses_gpus(settings: Settings, compute: Compute, available: int) -> bool:
    if compute.device != "auto":
        return compute.device == "cuda"
    if settings.ray == "local":
        return available > 0
    return settings.profile == "cuda" or available >= compute.workers


def _grow(settings: Settings, compute: Compute, workers: int, on_gpus: bool) -> None:
    if on_gpus:
        if not Wait(settings, compute, Demand(workers, "GPU")).for_nodes():
            raise _too_few_gpus(settings, workers, Capacity.of_cluster().gpus)
    # Workers can share a core, if they must.
    elif not any(Wait(settings, compute, Demand(count, "CPU")).for_nodes() for count in (workers, 1)):
        raise InfrastructureError(
            f"Ray at {settings.ray} has no node with CPUs, and cannot add one. Start a worker, or give the "
            "autoscaler a group of them."
        )


@cache
def _try_gpu(node: str) -> str | None:
    """Once for each Ray that is started, and in a worker, so that this process holds no memory on the GPU."""
    import ray

    try:
        return ray.get(ray.remote(num_cpus=0, num_gpus=1, max_retries=0)(_gpu_problem).remote())
    except ray.exceptions.WorkerCrashedError:
        return "The process that tried it crashed."


def _gpu_problem() -> str | None:
    from sidespin_models.gpu.device import gpu_problem

    return gpu_problem()


def _too_few_gpus(settings: Settings, workers: int, gpus: int) -> InputError:
    return InputError(
        f"This needs {workers} GPU{'s' * (workers > 1)}, and Ray at {settings.ray} has {gpus} and cannot add "
        "enough. Add GPU nodes, lower compute.workers, or set compute.device to cpu."
    )


def _unusable(problem: str) -> InfrastructureError:
    return InfrastructureError(
        f"PyTorch cannot compute on the GPU that Ray gave it: {problem}\n"
        "It needs an NVIDIA card and a driver that this PyTorch supports. Or set compute.device to cpu."
    )
