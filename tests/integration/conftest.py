import itertools
import os
from dataclasses import dataclass

import pytest
import requests
from mlflow import MlflowClient

from tests import servers
from tests.workspaces import tiny_workspace

_PREFIXES = itertools.count(1)


@dataclass(frozen=True)
class Stack:
    """What a team runs. Its parts share no folder that sidespin knows of."""

    s3: servers.Server
    mlflow: servers.Server
    ray: servers.Server

    @property
    def secrets(self):
        keys = (self.s3.variables[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"))
        return [*keys, self.ray.variables["RAY_AUTH_TOKEN"]]

    def workspace(self, folder, **changes):
        prefix = f"s3://{servers.BUCKET}/{next(_PREFIXES)}"
        places = {"store": f"{prefix}/store", "inbox": f"{prefix}/inbox"}
        return tiny_workspace(folder, **places, registry=self.mlflow.url, ray=self.ray.url, **changes)

    def jobs(self):
        return self.ask_ray("")

    def ask_ray(self, path):
        headers = {"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}
        return requests.get(f"{self.ray.url}/api/jobs/{path}", headers=headers, timeout=60).json()


@pytest.fixture(scope="package")
def running_stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    with (
        servers.s3_server(folder) as s3,
        servers.postgres() as database,
        servers.mlflow_server(folder, database.url) as mlflow,
        servers.ray_cluster(node_cpus=(1, 1), variables=s3.variables) as ray,
    ):
        yield Stack(s3, mlflow, ray)


@pytest.fixture
def stack(running_stack, monkeypatch, tmp_path):
    running_stack.s3.apply(monkeypatch)
    running_stack.ray.apply(monkeypatch)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    yield running_stack
    # The next test has a new store, which a registry with versions would refuse.
    client = MlflowClient(running_stack.mlflow.url, running_stack.mlflow.url)
    for model in client.search_registered_models():
        client.delete_registered_model(model.name)
