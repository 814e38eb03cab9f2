"""How many workers a step asks for, and what each of them does with its disk and its sockets."""

import os
import shutil
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from functools import partial

import pytest
import ray
import torch
from threadpoolctl import threadpool_info, threadpool_limits
from torch import distributed

from sidespin.compute.extraction import ExtractionWorker
from sidespin.compute.process_group import join_group, open_rendezvous
from sidespin.compute.resources import Capacity, Placement
from sidespin.orchestration.runner import run_steps
from sidespin.runs.context import RunContext
from sidespin.settings import Compute, Settings
from sidespin.steps.ingest import add
from sidespin.steps.pin import pin
from sidespin.storage.keys import feature_keys
from sidespin_models.errors import InputError
from tests.shortcuts import ON_CPU
from tests.sockets import beyond_loopback

LOCAL, CLUSTER = Settings(), Settings(ray="http://127.0.0.1:8265")
CUDA_CLUSTER = CLUSTER.model_copy(update={"profile": "cuda"})


@pytest.mark.parametrize(
    ("settings", "capacity", "lanes", "concurrency", "cpus"),
    [
        (CLUSTER, Capacity([4], 0), None, 6, 4),
        (CLUSTER, Capacity([2], 0), None, 6, 2),
        (CLUSTER, Capacity([4], 0), 2, 2, 4),
        (CLUSTER, Capacity([8] * 4, 0), None, 8, 4),
        (CUDA_CLUSTER, Capacity([], 1), None, 6, 0),
        (CUDA_CLUSTER, Capacity([], 1), 9, 9, 0),
        (LOCAL, Capacity([4], 0), None, 1, 4),
        (LOCAL, Capacity([4], 0), 2, 2, 2),
        (LOCAL, Capacity([4], 2), 9, 2, 0),
    ],
)
def test_only_a_cluster_is_asked_for_more_than_it_has(settings, capacity, lanes, concurrency, cpus):
    placement = capacity.place(settings, Compute(lanes=lanes), tasks=96, workers=1, cpus=4, grow_to=6)
    assert (placement.concurrency, placement.cpus) == (concurrency, cpus)


def test_a_worker_gives_its_cores_to_pytorch_and_not_to_numpy(monkeypatch, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with threadpool_limits(2, "blas"):
        Placement(concurrency=1, cpus=2, gpus=0).prepare_worker()
        assert torch.get_num_threads() == 2
        assert all(pool["num_threads"] == 1 for pool in threadpool_info() if "numpy" in pool["filepath"])


def test_the_cpu_profile_takes_the_gpus_that_are_up_and_starts_no_more():
    def placed(**compute):
        workers = compute.get("workers", 1)
        placement = Capacity([4], gpus=1).place(CLUSTER, Compute(**compute), 6, workers, cpus=1, grow_to=6)
        return placement.gpus, placement.concurrency

    assert placed() == placed(lanes=3) == (1, 1)
    assert placed(workers=2) == (0, 6)
    assert placed(device="cuda") == (1, 6)


def test_a_worker_with_another_sidespin_than_its_head_refuses_to_work():
    placement = Capacity([1], 0).place(CLUSTER, Compute(), tasks=1, workers=1, cpus=1)
    assert placement.version and placement.prepare_worker().type == "cpu"
    with pytest.raises(InputError, match=r"the head has 0\.0\.1\+older"):
        replace(placement, version="0.0.1+older").prepare_worker()


def test_a_downloaded_file_goes_as_soon_as_its_samples_are_extracted(workspace, cups, tmp_path, monkeypatch):
    settings = workspace.settings
    add(settings, "skating", cups[:1])
    run = RunContext(settings, run_steps(settings, pin(settings, "skating"), ["validate"]))
    worker, copies = ExtractionWorker(), set()
    worker.load(settings.store, "skating", run.recipe, ON_CPU)

    @contextmanager
    def downloaded(key):
        copies.add(copy := tmp_path / key.replace("/", "-"))
        yield shutil.copy(run.store.cached(key), copy)
        copy.unlink()

    monkeypatch.setattr(worker.store, "local_copy", downloaded)
    named = zip(feature_keys(run.recipe, run.selection.samples), run.selection.samples, strict=True)
    for done, outcome in enumerate(worker.extract([{name: sample} for name, sample in named]), start=1):
        assert outcome.usable and sum(not copy.exists() for copy in copies) == done
    assert done == 8


def test_workers_meet_on_the_nodes_address_and_wait_hours_for_rank_zero(monkeypatch):
    monkeypatch.setattr(ray.util, "get_node_ip_address", lambda: "127.0.0.1")
    join_group(open_rendezvous(), "gloo", rank=0, size=1)
    try:
        assert beyond_loopback(os.getpid()) == []
        backend = distributed.group.WORLD._get_backend(torch.device("cpu"))
        assert backend.options._timeout == timedelta(hours=12)
    finally:
        distributed.destroy_process_group()
