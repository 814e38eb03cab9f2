"""Runs a Ray cluster until SIGTERM: `ray_nodes.py DASHBOARD_PORT CPUS...`. `tests.servers` starts it.

`ray start` will not join a second node to a cluster that is kept to loopback.
"""

import signal
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from ray.cluster_utils import Cluster

from sidespin.compute.local_ray import forked_workers, without_dashboard_agent
from sidespin.compute.session import WORKERS_IMPORT
from sidespin.forking import fork_server

NODE = {"object_store_memory": 100 * 2**20, "dashboard_agent_listen_port": 0}
_PRELOADED = (
    *WORKERS_IMPORT,
    "sidespin.cluster.driver",
    "sidespin.registry.tracking",
    "sidespin.storage.s3",
    "ray.train.torch",
    "ray.dashboard.modules.job.job_supervisor",
)


@contextmanager
def head(dashboard_port, **options):
    """The cluster's workers and drivers are forked from one server, which is among its processes."""
    with fork_server(_PRELOADED), forked_workers():
        cluster = Cluster()
        cluster.add_node(
            include_dashboard=True,
            dashboard_host="127.0.0.1",
            dashboard_port=dashboard_port,
            **NODE | options,
        )
        yield cluster


@contextmanager
def lean_nodes():
    """Without an agent and a log monitor, a further node starts in a fraction of the time."""
    with without_dashboard_agent(), patch("ray._private.node.Node.start_log_monitor"):
        yield


def serve():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    Path("ready").touch()
    signal.pause()


if __name__ == "__main__":
    dashboard_port, head_cpus, *node_cpus = map(int, sys.argv[1:])
    with head(dashboard_port, num_cpus=head_cpus, num_gpus=0) as cluster:
        with lean_nodes():
            for cpus in node_cpus:
                cluster.add_node(num_cpus=cpus, num_gpus=0, **NODE)
        serve()
