"""Runs a Ray cluster until SIGTERM: `ray_nodes.py DASHBOARD_PORT CPUS...`. `tests.servers` starts it.

`ray start` will not join a second node to a cluster that is kept to loopback.
"""

import signal
import sys
from pathlib import Path

from ray.cluster_utils import Cluster

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    dashboard_port, head_cpus, *node_cpus = map(int, sys.argv[1:])
    node = {"num_gpus": 0, "object_store_memory": 100 * 2**20, "dashboard_agent_listen_port": 0}
    cluster = Cluster()
    cluster.add_node(
        num_cpus=head_cpus,
        include_dashboard=True,
        dashboard_host="127.0.0.1",
        dashboard_port=dashboard_port,
        **node,
    )
    for cpus in node_cpus:
        cluster.add_node(num_cpus=cpus, **node)
    Path("ready").touch()
    signal.pause()
