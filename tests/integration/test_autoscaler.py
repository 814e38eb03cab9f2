"""One run on Ray's real autoscaler, from zero workers. The tests follow one another on one cluster.

The group `cpu` may have two nodes of 2 cores. The group `gpu` may have two, of which only one ever comes.
"""

import logging
from dataclasses import replace

import pytest

from sidespin.cluster import jobs
from sidespin.orchestration.runner import run_step
from sidespin.runs.context import RunContext
from sidespin.runs.records import Evaluation
from sidespin.steps.ingest import add
from sidespin.steps.pin import pin
from sidespin_models.errors import InfrastructureError, InputError
from tests import servers
from tests.competitions import skating_competition
from tests.shortcuts import extracted_here
from tests.sockets import beyond_loopback
from tests.workspaces import tiny_workspace


@pytest.fixture(scope="module")
def cluster():
    with (
        servers.ray_cluster((), script="ray_autoscaler.py") as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        server.apply(patch)
        yield server


@pytest.fixture(scope="module")
def workspace(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("autoscaled")
    skating = {"split": {"refit": False}, "model": {"seeds": 2, "training": {"epochs": 1}}}
    workspace = tiny_workspace(
        folder / "workspace", ray=cluster.url, compute={"wait_seconds": 200}, skating=skating
    )
    add(workspace.settings, "skating", [str(skating_competition(folder, number)) for number in range(1, 7)])
    return workspace


@pytest.fixture(autouse=True)
def _hear_everything(caplog):
    caplog.set_level(logging.INFO, "sidespin")


def validated(workspace, *overrides):
    return run_step("validate", workspace.settings, pin(workspace.settings, "skating", overrides))


def with_compute(workspace, **changes):
    settings = workspace.settings
    return settings.model_copy(update={"compute": settings.compute.model_copy(update=changes)})


def worker_nodes(cluster, resource):
    return [node for node in servers.ray_state(cluster, "nodes") if resource in node["resources_total"]]


def test_more_gpus_than_the_autoscaler_may_add_are_refused_before_any_work(cluster, workspace):
    state = validated(workspace, "compute.device=cuda", "compute.workers=3")
    with pytest.raises(InputError, match=r"needs 3 GPUs.*cannot add enough"):
        run_step("extract", workspace.settings, state)
    assert len(servers.ray_state(cluster, "nodes")) == 1


def test_extraction_gets_whole_cpu_nodes_and_its_log_is_followed_live(
    cluster, workspace, caplog, monkeypatch
):
    monkeypatch.setattr(jobs, "_DRIVER", "tests.integration.slow_driver")
    downloads, download = [], jobs.RayJob._whole_log
    monkeypatch.setattr(jobs.RayJob, "_whole_log", lambda job: downloads.append(caplog.text) or download(job))
    assert run_step("extract", workspace.settings, validated(workspace)).extracted == 48

    assert "Waiting for a worker with 1 CPU. CPUs up: 0" in caplog.text
    assert len(worker_nodes(cluster, "CPU")) == 2 and not worker_nodes(cluster, "GPU")
    workers = [
        actor for actor in servers.ray_state(cluster, "actors") if actor["class_name"] == "ExtractionWorker"
    ]
    assert len(workers) == 3 and {actor["required_resources"].get("CPU", 2) for actor in workers} == {2}
    assert "Extracting 48 of 48" in downloads[0] and len(downloads) <= 2
    assert caplog.messages.count("Extracting 48 of 48 routines.") == 1


def test_members_train_and_are_evaluated_on_the_one_gpu_that_comes(cluster, workspace, caplog, monkeypatch):
    monkeypatch.setattr(jobs, "_DRIVER", "tests.integration.simulated_driver")
    here = replace(workspace, settings=workspace.settings.model_copy(update={"ray": "local"}))
    state = extracted_here(here, overrides=["compute.device=cuda", "compute.fast=false"]).state
    run = RunContext(workspace.settings, run_step("train", workspace.settings, state))
    assert run.training.software["device"] == "cuda"
    assert "Waiting for a worker with 1 GPU. GPUs up: 0" in caplog.text
    assert "queued for a free GPU. GPUs up: 1, in use: 1. The autoscaler is starting 1 node." in caplog.text

    run_step("evaluate", workspace.settings, state)
    assert Evaluation.load(run.store, run.evaluation_key).metrics
    [node] = worker_nodes(cluster, "GPU")
    [task] = servers.eventually(
        lambda: [
            each
            for each in servers.ray_state(cluster, "tasks")
            if each["name"] == "_evaluate" and each["node_id"]
        ]
    )
    assert task["node_id"] == node["node_id"]
    assert beyond_loopback(cluster.service.process.pid) == []


def test_doctor_names_a_node_that_never_comes_and_gives_up_on_it(workspace, caplog, monkeypatch):
    def refuse(*_, **__):
        raise ConnectionRefusedError

    monkeypatch.setattr(jobs, "connect", refuse)  # As behind a proxy that passes no WebSocket.
    with pytest.raises(InfrastructureError, match=r"did not supply 2 workers with 1 GPU each within 4 s"):
        jobs.check_cluster(with_compute(workspace, device="cuda", workers=2, wait_seconds=4))
    assert "Waiting for 2 workers with 1 GPU each." in caplog.text
    assert "The autoscaler is starting" in caplog.text
