"""Runs a head with Ray's own autoscaler until SIGTERM: `ray_autoscaler.py DASHBOARD_PORT`.

Its nodes are processes on this machine. Ray's `AutoscalingCluster` would end every other Ray here.
"""

import json
import os
import socket
import sys
from pathlib import Path

from ray.autoscaler._private.fake_multi_node.node_provider import (
    FAKE_HEAD_NODE_ID,
    FAKE_HEAD_NODE_TYPE,
    FakeMultiNodeProvider,
)
from ray.autoscaler.tags import TAG_RAY_USER_NODE_TYPE

from sidespin.compute.local_ray import forked_workers
from tests.integration.ray_nodes import head, lean_nodes, serve

_SMALL = {"object_store_memory": 100 * 2**20}
_GROUPS = {"cpu": {"CPU": 2}, "gpu": {"GPU": 1}}
"""Each may grow to two nodes."""


class ProviderWithQuota(FakeMultiNodeProvider):
    """A second GPU node is granted and never comes up, as with a pod that Kubernetes cannot place."""

    def _create_node_with_resources_and_labels(self, node_config, tags, count, resources, labels):
        with self.lock:
            if "GPU" in resources and self.non_terminated_nodes({TAG_RAY_USER_NODE_TYPE: "gpu"}):
                self._nodes[self._next_hex_node_id()] = {"tags": tags, "node": None}
            else:
                with lean_nodes(), forked_workers():
                    super()._create_node_with_resources_and_labels(
                        node_config, tags, count, resources | _SMALL, labels
                    )

    def _terminate_node(self, node):
        if node["node"]:
            super()._terminate_node(node)


def _config(port):
    groups = {name: {"resources": resources, "max_workers": 2} for name, resources in _GROUPS.items()}
    groups[FAKE_HEAD_NODE_TYPE] = {"resources": {}, "max_workers": 0}
    return {
        "cluster_name": "test",
        "max_workers": 4,
        "idle_timeout_minutes": 30,
        "provider": {
            "type": "external",
            "module": "tests.integration.ray_autoscaler.ProviderWithQuota",
            "gcs_address": f"127.0.0.1:{port}",
            "launch_multiple": True,
            "disable_node_updaters": True,
        },
        "head_node_type": FAKE_HEAD_NODE_TYPE,
        "available_node_types": {name: group | {"node_config": {}} for name, group in groups.items()},
        "file_mounts": {},
        "cluster_synced_files": [],
        "setup_commands": [],
        "worker_start_ray_commands": [],
        "head_setup_commands": [],
        "worker_setup_commands": [],
    }


if __name__ == "__main__":
    os.environ |= {
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": "1",  # As under KubeRay.
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID,
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD_NODE_ID,
    }
    with socket.create_server(("127.0.0.1", 0)) as listener:
        gcs_port = listener.getsockname()[1]
    Path("autoscaler.json").write_text(json.dumps(_config(gcs_port)))
    config = str(Path("autoscaler.json").resolve())
    with head(int(sys.argv[1]), num_cpus=0, gcs_server_port=gcs_port, autoscaling_config=config):
        serve()
