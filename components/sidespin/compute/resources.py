"""How many workers a cluster can run side by side, and what each of them gets."""

from __future__ import annotations

import logging
import os
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Self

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
    """How many tasks run side by side."""
    cpus: float
    """For each worker, as is `gpus`."""
    gpus: int
    fast: bool = True

    @property
    def threads(self) -> int:
        """Ray sets OMP_NUM_THREADS for a worker to its cores, unless the user has set it."""
        return _MOST_THREADS if self.gpus else int(os.environ.get("OMP_NUM_THREADS") or max(1, self.cpus))

    def prepare_worker(self) -> torch.device:
        """Set this process up as one of the workers, and give its device. Ray has chosen the GPU."""
        import torch

        torch.set_num_threads(self.threads)
        start_checks("on" if self.fast else "off")
        if not self.gpus:
            return torch.device("cpu")
        if problem := _gpu_problem():
            raise _unusable(problem)
        return torch.device("cuda", torch.cuda.current_device())


@dataclass(frozen=True)
class Capacity:
    node_cpus: list[float]
    """Of the nodes that are up."""
    gpus: int
    """The most that the cluster can give, counting nodes that its autoscaler may start."""
    gpu_problem: str | None = None
    """Why GPUs that Ray counts are left out."""

    @classmethod
    def of_cluster(cls) -> Self:
        import ray
        from ray._private.state import state

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        # Ray has no public call for the autoscaler's limits.
        limits = state.get_max_resources_from_cluster_config() or {}
        gpus = max(sum(node.get("GPU", 0) for node in nodes), limits.get("GPU", 0))
        return cls([node["CPU"] for node in nodes if node.get("CPU")], int(gpus))

    @classmethod
    def usable(cls, settings: Settings, compute: Compute) -> Self:
        """This machine's GPUs count once a kernel has run. A cluster's are tried by each worker."""
        import ray

        capacity = cls.of_cluster()
        if settings.ray != "local" or compute.device == "cpu" or not capacity.gpus:
            return capacity
        problem = _try_gpu(ray.get_runtime_context().get_node_id())
        return replace(capacity, gpus=0, gpu_problem=problem) if problem else capacity

    def place(self, settings: Settings, compute: Compute, tasks: int, workers: int, cpus: int) -> Placement:
        """Room for some tasks. A task has `workers`, each of which is best off with at least `cpus`."""
        if uses_gpus(settings, compute, self.gpus):
            if self.gpu_problem:
                raise _unusable(self.gpu_problem)
            if self.gpus < workers:
                raise InputError(
                    f"This needs {workers} GPU{'s' * (workers > 1)}, and Ray at {settings.ray} can give at "
                    f"most {self.gpus}. Add GPU nodes, lower compute.workers, or set compute.device to cpu."
                )
            concurrency = min(compute.lanes or tasks, tasks, self.gpus // workers)
            return Placement(concurrency, cpus=0, gpus=1, fast=compute.fast)
        if self.gpu_problem:
            log.warning("The CPU is used, since PyTorch cannot compute on the GPU: %s", self.gpu_problem)
        if settings.profile == "cuda" and compute.device == "auto":
            log.warning("The cuda profile found no GPU, and will be very slow on CPUs.")

        concurrency = min(tasks, compute.lanes or max(1, self._fitting(cpus) // workers))
        for each in range(_MOST_THREADS, 0, -1):
            if self._fitting(each) >= concurrency * workers:
                return Placement(concurrency, each, gpus=0, fast=compute.fast)
        # More workers than cores share them. With no node up, the autoscaler is asked for a core each.
        share = 1 / (concurrency * workers) - 1e-4 if self.node_cpus else 1
        return Placement(concurrency, share, gpus=0, fast=compute.fast)

    def _fitting(self, cpus: int) -> int:
        return sum(int(node // cpus) for node in self.node_cpus)


def uses_gpus(settings: Settings, compute: Compute, available: int) -> bool:
    if compute.device != "auto":
        return compute.device == "cuda"
    return available > 0 or (settings.profile == "cuda" and settings.ray != "local")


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


def _unusable(problem: str) -> InfrastructureError:
    return InfrastructureError(
        f"PyTorch cannot compute on the GPU that Ray gave it: {problem}\n"
        "It needs an NVIDIA card and a driver that this PyTorch supports. Or set compute.device to cpu."
    )
