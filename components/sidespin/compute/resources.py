"""How many workers a cluster can run side by side, and what each of them gets."""

import logging
import os
from dataclasses import dataclass
from typing import Self

from sidespin.settings import Compute, Settings
from sidespin_models.errors import InputError

log = logging.getLogger(__name__)

_MOST_THREADS = 8


@dataclass(frozen=True)
class Placement:
    concurrency: int
    """How many tasks run side by side."""
    cpus: float
    """For each worker, as is `gpus`."""
    gpus: int

    @property
    def threads(self) -> int:
        """Ray sets OMP_NUM_THREADS for a worker to its cores, unless the user has set it."""
        return _MOST_THREADS if self.gpus else int(os.environ.get("OMP_NUM_THREADS") or max(1, self.cpus))


@dataclass(frozen=True)
class Capacity:
    node_cpus: list[float]
    """Of the nodes that are up."""
    gpus: int
    """The most that the cluster can give, counting nodes that its autoscaler may start."""

    @classmethod
    def of_cluster(cls) -> Self:
        import ray
        from ray._private.state import state

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        # Ray has no public call for the autoscaler's limits.
        limits = state.get_max_resources_from_cluster_config() or {}
        gpus = max(sum(node.get("GPU", 0) for node in nodes), limits.get("GPU", 0))
        return cls([node["CPU"] for node in nodes if node.get("CPU")], int(gpus))

    def place(self, settings: Settings, compute: Compute, tasks: int, workers: int, cpus: int) -> Placement:
        """Room for some tasks. A task has `workers`, each of which is best off with at least `cpus`."""
        if uses_gpus(settings, compute, self.gpus):
            if self.gpus < workers:
                raise InputError(
                    f"This needs {workers} GPU{'s' * (workers > 1)}, and Ray at {settings.ray} can give at "
                    f"most {self.gpus}. Add GPU nodes, lower compute.workers, or set compute.device to cpu."
                )
            return Placement(min(compute.lanes or tasks, tasks, self.gpus // workers), cpus=0, gpus=1)
        if settings.profile == "cuda" and compute.device == "auto":
            log.warning("The cuda profile found no GPU, and will be very slow on CPUs.")

        concurrency = min(tasks, compute.lanes or max(1, self._fitting(cpus) // workers))
        for each in range(_MOST_THREADS, 0, -1):
            if self._fitting(each) >= concurrency * workers:
                return Placement(concurrency, each, gpus=0)
        # More workers than cores share them. With no node up, the autoscaler is asked for a core each.
        return Placement(concurrency, 1 / (concurrency * workers) - 1e-4 if self.node_cpus else 1, gpus=0)

    def _fitting(self, cpus: int) -> int:
        return sum(int(node // cpus) for node in self.node_cpus)


def uses_gpus(settings: Settings, compute: Compute, available: int) -> bool:
    if compute.device != "auto":
        return compute.device == "cuda"
    return available > 0 or (settings.profile == "cuda" and settings.ray != "local")
