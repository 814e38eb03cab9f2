"""Steps as jobs on a real two-node Ray cluster, with its token, over S3 and an MLflow server."""

import logging
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file

from sidespin.cluster import jobs
from sidespin.orchestration.runner import run_step
from sidespin.runs.context import RunContext
from sidespin.runs.records import CHECKPOINTS
from sidespin.steps.ingest import add
from sidespin.steps.pin import pin
from sidespin.storage.blobs import fetch_files
from sidespin_models.errors import InfrastructureError, InputError
from tests.competitions import skating_competition
from tests.servers import eventually, free_port, ray_state
from tests.shortcuts import extracted_here, trained_here
from tests.sockets import beyond_loopback
from tests.workspaces import change_settings, tiny_workspace

SKATING = {"split": {"refit": False}, "model": {"training": {"epochs": 12}}}

# A task as Airflow runs one: its timeout is an alarm that raises something other than an Exception.
TASK = """
import signal, sys
from sidespin.orchestration.runner import run_step
from sidespin.runs.state import RunState
from sidespin.workspace import Workspace

def time_out(*_):
    raise BaseException("timed out")

signal.signal(signal.SIGALRM, time_out)
signal.signal(signal.SIGINT, signal.default_int_handler)
run_step("train", Workspace.open().settings, RunState.model_validate_json(sys.argv[1]))
"""


@pytest.fixture
def workspace(stack, tmp_path):
    compute = {"workers": 2, "checkpoint_seconds": 0}
    return stack.workspace(tmp_path / "workspace", compute=compute, skating=SKATING)


def start_task(workspace, state):
    return subprocess.Popen([sys.executable, "-c", TASK, state.model_dump_json()], cwd=workspace.folder)


def running_job(stack):
    return eventually(lambda: next((job for job in stack.jobs() if job["status"] == "RUNNING"), None))


def training_workers(stack):
    actors = ray_state(stack.ray, "actors")
    return [one for one in actors if (one["class_name"], one["state"]) == ("RayTrainWorker", "ALIVE")]


def weights(run, folder):
    bundle = fetch_files(run.store, run.training.bundle, folder)
    files = sorted(bundle.rglob("*.safetensors"))
    return {(path.relative_to(bundle), name): x for path in files for name, x in load_file(path).items()}


def test_training_survives_a_killed_task_and_a_killed_worker(stack, workspace, tmp_path, caplog):
    caplog.set_level(logging.INFO, "sidespin")
    settings, store = workspace.settings, workspace.store
    cups = [str(skating_competition(tmp_path, number)) for number in range(1, 7)]
    add(settings, "skating", cups)
    state = run_step("extract", settings, run_step("validate", settings, pin(settings, "skating")))
    assert state.extracted == 48
    assert "Extracting 48 of 48 routines." in caplog.messages

    # The task dies, its job goes on unbroken, and the retry finds it.
    with start_task(workspace, state) as task:
        name = running_job(stack)["submission_id"]
        task.kill()
    with ThreadPoolExecutor(1) as thread:
        training = thread.submit(run_step, "train", settings, state)
        workers = eventually(lambda: len(found := training_workers(stack)) == 2 and found, pause=0.05)
        lost = psutil.Process(workers[0]["pid"])
        # It is held still while the store and the sockets are looked at, or the training could end meanwhile.
        lost.suspend()
        while not list(store.entries(CHECKPOINTS)):
            lost.resume()
            time.sleep(0.02)
            lost.suspend()
        try:
            assert len({worker["node_id"] for worker in workers}) == 2, "each node has one"
            assert beyond_loopback(stack.ray.service.process.pid) == []
        finally:
            lost.kill()
        broken = RunContext(settings, training.result())
    assert f"Reattached to the Ray job {name}." in caplog.messages
    assert [job["status"] for job in stack.jobs() if job["submission_id"][:-1] == name[:-1]] == ["SUCCEEDED"]
    assert "A training worker was lost" in caplog.text

    alone = tiny_workspace(tmp_path / "alone", skating=SKATING)
    add(alone.settings, "skating", cups)
    expected, found = (
        weights(trained_here(alone), tmp_path / "unbroken"),
        weights(broken, tmp_path / "broken"),
    )
    assert expected and found.keys() == expected.keys()
    for key, tensor in expected.items():
        # Adam scales up the rounding in two workers' sum, most of all in these biases, which a norm cancels.
        if not key[1].endswith("token_mlp.down.bias"):
            np.testing.assert_allclose(found[key], tensor, rtol=0, atol=1.5e-3, err_msg=str(key))


def test_cancelling_the_task_stops_its_job(stack, workspace):
    state = pin(workspace.settings, "skating")
    for attempt, cancellation in enumerate((signal.SIGTERM, signal.SIGINT, signal.SIGALRM), start=1):
        with start_task(workspace, state) as task:
            name = running_job(stack)["submission_id"]
            task.send_signal(cancellation)
        assert task.returncode != 0
        assert name.endswith(f"-{attempt}")
        eventually(lambda name=name: stack.ask_ray(name)["status"] != "RUNNING")
        assert stack.ask_ray(name)["status"] == "STOPPED"


def test_a_cluster_with_another_sidespin_is_refused(workspace, monkeypatch):
    monkeypatch.setattr(jobs, "code_version", lambda: "0.0.1+older")
    with pytest.raises(InputError, match=r"this machine has 0\.0\.1\+older\. Install the same"):
        run_step("extract", workspace.settings, pin(workspace.settings, "skating"))


def test_gpus_that_the_cluster_can_never_give_are_refused(workspace):
    with pytest.raises(InputError, match="has 0 and cannot add enough"):
        jobs.check_cluster(change_settings(workspace.folder, compute={"device": "cuda"}).settings)


def test_a_job_that_crashes_says_how(workspace):
    never_validated = pin(workspace.settings, "skating")
    with pytest.raises(InfrastructureError, match=r"(?s)failed.*validate comes first"):
        run_step("extract", workspace.settings, never_validated)


def test_check_cluster(workspace, monkeypatch):
    assert "CPUs now: 2, GPUs now: 0" in jobs.check_cluster(workspace.settings)

    monkeypatch.setenv("RAY_AUTH_TOKEN", "last-years-token")
    with pytest.raises(InputError, match="RAY_AUTH_TOKEN") as refusal:
        jobs.check_cluster(workspace.settings)
    assert "last-years-token" not in str(refusal.value)

    down = change_settings(workspace.folder, ray=f"http://127.0.0.1:{free_port()}")
    with pytest.raises(InfrastructureError, match="does not answer"):
        jobs.check_cluster(down.settings)


def test_a_search_runs_as_a_job(stack, workspace, tmp_path):
    add(workspace.settings, "skating", [str(skating_competition(tmp_path, number)) for number in range(1, 7)])
    extracted_here(change_settings(workspace.folder, ray="local"))
    result = workspace.tune("skating", ["model.training.epochs=[1, 2]"], folds=2)
    assert [trial.error for trial in result.trials] == [None] * 3
    assert result.mlflow_url.startswith(stack.mlflow.url)
    assert any(job["submission_id"].startswith("sidespin-skating-tune-") for job in stack.jobs())
