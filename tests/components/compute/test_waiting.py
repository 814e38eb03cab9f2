"""A step's wait for nodes beside other work. The real autoscaler cannot be made to answer late on demand."""

from types import SimpleNamespace

import pytest
import ray
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply

from sidespin.compute import waiting
from sidespin.compute.waiting import Demand, Wait
from sidespin.settings import Compute, Settings


def status(second, answered):
    """Two GPUs are asked for, which the autoscaler refused when it last looked."""
    request = {"details": "ours", "requests": [{"resources_bundle": {"GPU": 1}}] * 2}
    return GetClusterStatusReply(
        cluster_resource_state={
            "cluster_resource_state_version": second,
            "pending_gang_resource_requests": [request],
        },
        autoscaling_state={
            "last_seen_cluster_resource_state_version": answered,
            "infeasible_gang_resource_requests": [request],
        },
    )


@pytest.mark.parametrize(("answered", "granted"), [(1, True), (4, False)], ids=["before", "after"])
def test_a_refusal_counts_only_if_given_after_other_work_has_ended(monkeypatch, answered, granted):
    """Other work holds the only GPU until second 3. Another comes in second 8."""
    sleeps, removed = [], []
    group = SimpleNamespace(id=SimpleNamespace(hex=lambda: "ours"))
    monkeypatch.setattr(ray.util, "placement_group", lambda bundles: group)
    monkeypatch.setattr(ray.util, "remove_placement_group", removed.append)
    monkeypatch.setattr(waiting, "time", SimpleNamespace(sleep=sleeps.append, monotonic=lambda: len(sleeps)))
    monkeypatch.setattr(waiting, "_fixed_size", lambda: False)
    monkeypatch.setattr(waiting, "_in_use", lambda resource: int(len(sleeps) < 3))
    monkeypatch.setattr(waiting, "node_amounts", lambda resource: [1] if len(sleeps) < 8 else [1, 1])
    monkeypatch.setattr(waiting, "_cluster_status", lambda: status(len(sleeps), min(len(sleeps), answered)))

    wait = Wait(Settings(ray="http://127.0.0.1:8265"), Compute(), Demand(2, "GPU"))
    assert wait.for_nodes() == granted
    assert removed == [group]
