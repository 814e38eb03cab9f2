"""Asks an existing cluster for nodes, and says what a step is waiting for.

Ray does not tell a driver its autoscaler's limits, and nobody knows the cloud's. So a step asks for what it
could use, and works with what comes.
"""

import logging
import math
import time
from dataclasses import dataclass, field
from typing import Any, Literal

from sidespin.settings import Compute, Settings
from sidespin_models.errors import InfrastructureError

log = logging.getLogger(__name__)

_POLL_SECONDS = 1
_REPEAT_SECONDS = 300


@dataclass(frozen=True)
class Demand:
    """The least that a step can work with."""

    workers: int
    resource: Literal["CPU", "GPU"]
    amount: float = 1
    """For each worker."""

    def __str__(self) -> str:
        each = f"{self.amount:.2g} {self.resource}{'s' * (self.amount != 1)}"
        return f"a worker with {each}" if self.workers == 1 else f"{self.workers} workers with {each} each"

    def room(self) -> int:
        """How many such workers the nodes that are up could hold, were they free."""
        return sum(int(node // self.amount) for node in node_amounts(self.resource))


@dataclass
class Wait:
    """Watches one step's wait for workers. The local Ray is never asked for more than it has."""

    settings: Settings
    compute: Compute
    demand: Demand
    _since: float = field(default_factory=time.monotonic)
    _said: dict[str, float] = field(default_factory=dict)
    _alone_since: float = math.inf
    """The version of Ray's state since which no other work has held or wanted the resource."""

    def check(self) -> None:
        """Say what is waited for, if anything, and give up on nodes that do not come. Call it often."""
        if self.settings.ray == "local":
            return
        status, room, resource = _cluster_status(), self.demand.room(), self.demand.resource
        enough, in_use = room >= self.demand.workers, _in_use(resource)
        if enough or in_use:  # What other work holds will come free.
            self._since = time.monotonic()
        nodes = f"{resource}s up: {sum(node_amounts(resource)):g}, in use: {in_use:g}."
        state = f"{nodes} {_autoscaler_progress(status.autoscaling_state)}".strip()
        if not enough:
            self._say(f"Waiting for {self.demand}. {state}")
        elif in_use and _pending(status, resource):
            self._say(f"Work is queued for a free {resource}. {state}")
        if time.monotonic() - self._since > self.compute.wait_seconds:
            raise InfrastructureError(
                f"Ray at {self.settings.ray} did not supply {self.demand} within "
                f"{self.compute.wait_seconds:g} seconds. {state} Check the cluster's pending nodes and its "
                "quota. Then run the same command again, or change compute.workers or compute.wait_seconds."
            )

    def for_nodes(self) -> bool:
        """Have the cluster grow until it could hold the demand. False if it never can."""
        from ray.util import placement_group, remove_placement_group

        demand = self.demand
        if demand.room() >= demand.workers:
            return True
        group = placement_group([{demand.resource: demand.amount}] * demand.workers)
        try:
            while demand.room() < demand.workers:
                if _fixed_size() or self._refused(group.id.hex()):
                    return demand.room() >= demand.workers
                self.check()
                time.sleep(_POLL_SECONDS)
        finally:
            remove_placement_group(group)
        return True

    def for_result(self, task: Any) -> Any:
        import ray

        while not ray.wait([task], timeout=_POLL_SECONDS)[0]:
            self.check()
        return ray.get(task)

    def _refused(self, group: str) -> bool:
        """Whether the autoscaler refuses the placement group, and not because of other work.

        Its answer is some seconds old, so it may be about work that has ended since.
        """
        in_use, status = _in_use(self.demand.resource), _cluster_status()
        if in_use or _pending(status, self.demand.resource) != self.demand.workers:
            self._alone_since = math.inf
            return False
        now, answer = status.cluster_resource_state, status.autoscaling_state
        self._alone_since = min(self._alone_since, now.cluster_resource_state_version)
        fresh = answer.last_seen_cluster_resource_state_version > self._alone_since
        return fresh and any(group in each.details for each in answer.infeasible_gang_resource_requests)

    def _say(self, text: str) -> None:
        now = time.monotonic()
        if text not in self._said or now - self._said[text] > _REPEAT_SECONDS:
            log.info("%s", text)
            self._said[text] = now


def node_amounts(resource: str) -> list[float]:
    """Of the nodes that are up and have some."""
    import ray

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [node[resource] for node in nodes if node.get(resource)]


def _in_use(resource: str) -> float:
    import ray

    # In this order, a node that joins in between does not look busy.
    total = sum(node_amounts(resource))
    return max(0, round(total - ray.available_resources().get(resource, 0), 2))


def _cluster_status() -> Any:
    """What `ray status` is made from. Ray's parsed form of it leaves out what the autoscaler has refused."""
    from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply
    from ray.experimental.internal_kv import internal_kv_get_gcs_client

    return GetClusterStatusReply.FromString(internal_kv_get_gcs_client().get_cluster_status(timeout_s=60))


def _pending(status: Any, resource: str) -> int:
    """How many workers, of any job, wait for some of the resource."""
    state = status.cluster_resource_state
    single = [each.request for each in state.pending_resource_requests]
    grouped = [request for group in state.pending_gang_resource_requests for request in group.requests]
    return sum(resource in request.resources_bundle for request in single + grouped)


def _fixed_size() -> bool:
    """Whether the nodes were started by hand. Ray's status then makes each a group of its own."""
    import ray
    from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
    from ray.autoscaler._private.util import format_readonly_node_type
    from ray.experimental.internal_kv import _internal_kv_get

    own_group = format_readonly_node_type(ray.get_runtime_context().get_node_id())
    return own_group.encode() in (_internal_kv_get(DEBUG_AUTOSCALING_STATUS) or b"")


def _autoscaler_progress(state: Any) -> str:
    starting = len(state.pending_instances) + sum(each.count for each in state.pending_instance_requests)
    if state.failed_instance_requests:
        return f"The autoscaler failed to start a node. {state.failed_instance_requests[0].reason}"
    if starting:
        return f"The autoscaler is starting {starting} node{'s' * (starting > 1)}."
    if state.infeasible_resource_requests or state.infeasible_gang_resource_requests:
        return "The cluster cannot add more."
    return ""
