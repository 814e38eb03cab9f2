"""The `cuda` profile through the pipeline, on this machine's GPU or a simulated one."""

import os
from types import SimpleNamespace

import platformdirs
import pytest
import ray
import torch
from torch._inductor.runtime.cache_dir_utils import default_cache_dir

from sidespin.compute import extraction, resources, self_test, waiting
from sidespin.compute.resources import Capacity, Placement
from sidespin.compute.self_test import SportTest, self_test_sport
from sidespin.compute.session import connect, ray_session
from sidespin.inference.bundle import Bundle, local_device
from sidespin.inference.predictor import Predictor
from sidespin.inference.requests import file_request
from sidespin.maintenance.doctor import examine, sport_findings
from sidespin.orchestration.runner import run_steps
from sidespin.runs.context import RunContext
from sidespin.runs.lineage import lineage_of
from sidespin.settings import Compute, Settings
from sidespin.sports import SPORTS
from sidespin.steps.ingest import add
from sidespin.steps.pin import pin
from sidespin.storage.blobs import fetch_files
from sidespin.workspace import Workspace
from sidespin_models.errors import InfrastructureError
from sidespin_models.gpu.checks import PathCheck, record
from tests.components.compute import tiny, workers
from tests.shortcuts import trained_here
from tests.simulated_gpu import simulated_gpu
from tests.sockets import beyond_loopback
from tests.workspaces import change_settings

pytestmark = pytest.mark.usefixtures("forks")

UV_HOOK = "ray._private.runtime_env.uv_runtime_env_hook"
ON_GPU = Placement(concurrency=1, cpus=0, gpus=1)
without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="this machine's GPU works")


@pytest.fixture(scope="module")
def sections(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    return {
        "skating": tiny.skating_settings(folder),
        "strokes": tiny.strokes_settings(folder),
        "rallies": tiny.rallies_settings(folder),
    }


@pytest.fixture
def workspace(tmp_path, sections):
    Workspace.create(tmp_path / "workspace", "cuda")
    return change_settings(tmp_path / "workspace", **sections)


@pytest.fixture(scope="module")
def ray_with_gpu(tmp_path_factory):
    """A real Ray that counts a GPU, whether or not there is one. It starts as it would under `uv run`."""
    with pytest.MonkeyPatch.context() as patch, ray_session():
        patch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 1}')
        patch.setattr(f"{UV_HOOK}._get_uv_run_cmdline", lambda: ["uv", "run", "sidespin"])
        patch.setenv("TORCHINDUCTOR_CACHE_DIR", default_cache_dir())  # As importing the compiler does.
        connect(Workspace.create(tmp_path_factory.mktemp("ray") / "workspace").settings)
        yield


def rendered(sport, tmp_path):
    SPORTS[sport].synthetic.render(folder := tmp_path / "cup", 1)
    return folder


def fast_paths(run):
    return set(lineage_of(run.store, run.training_key)["fast_paths"].split("; "))


@without_gpu
@pytest.mark.usefixtures("ray_with_gpu")
def test_a_gpu_that_ray_counts_and_pytorch_cannot_use_is_left_alone_and_the_user_hears_why(workspace, caplog):
    settings = workspace.settings
    capacity = Capacity.usable(settings, settings.compute)
    assert capacity.place(settings, settings.compute, tasks=1, workers=1, cpus=1).gpus == 0
    assert "NVIDIA driver" in capacity.gpu_problem and capacity.gpu_problem in caplog.text
    [cuda] = [finding for finding in examine(settings) if finding.name == "cuda"]
    assert cuda.state == "warning" and capacity.gpu_problem in cuda.detail
    with pytest.raises(InfrastructureError, match="NVIDIA driver"):
        capacity.place(settings, Compute(device="cuda"), tasks=1, workers=1, cpus=1)


@pytest.mark.usefixtures("ray_with_gpu")
def test_the_local_ray_listens_on_loopback_only_though_ray_was_imported_first():
    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
    assert beyond_loopback(os.getpid()) == []


@pytest.mark.usefixtures("ray_with_gpu")
def test_workers_get_only_variables_and_keep_what_they_compile():
    assert ray.get_runtime_context().runtime_env.keys() == {"env_vars"}
    cache = ray.get(ray.remote(lambda: os.environ["TORCHINDUCTOR_CACHE_DIR"]).remote())
    assert cache == str(platformdirs.user_cache_path("sidespin") / "compiled")


@pytest.mark.usefixtures("ray_with_gpu")
def test_extraction_withdraws_its_request_for_a_gpu_once_no_file_is_left_for_it(monkeypatch):
    class Worker:
        def load(self, *arguments):
            pass

        def extract(self, jobs, retry):
            for job in jobs:
                yield from (SimpleNamespace(name=name, usable=True, warning=None, checks=[]) for name in job)

    run = SimpleNamespace(settings=Settings(), plan=Settings(), sport=SimpleNamespace(name="skating"))
    pool = extraction._Pool(run, None, Placement(concurrency=2, cpus=0, gpus=1), [{"a": None}, {"b": None}])
    finished_at_kill, kill = [], ray.kill
    monkeypatch.setattr(extraction, "ExtractionWorker", Worker)
    monkeypatch.setattr(ray, "kill", lambda actor: finished_at_kill.append(len(pool.finished)) or kill(actor))
    assert pool.drain() == 2
    assert finished_at_kill == [1, 2]


@pytest.mark.usefixtures("ray_with_gpu")
def test_doctor_has_a_cluster_without_workers_start_a_gpu_and_tries_each_sport_on_it(monkeypatch):
    def on_worker(*arguments):
        return SportTest(gpu=str(ray.get_gpu_ids()))

    asked = []
    monkeypatch.setattr(resources, "node_amounts", lambda name: waiting.node_amounts(name) if asked else [])
    monkeypatch.setattr(waiting.Wait, "for_nodes", lambda wait: asked.append(wait.demand) or True)
    monkeypatch.setattr(self_test, "self_test_sport", on_worker)
    result = self_test.self_test_on_ray(Settings(profile="cuda", ray="http://127.0.0.1:8265"))
    assert asked == [waiting.Demand(1, "GPU")]
    assert result.sports.keys() == SPORTS.keys()
    assert all(sport.gpu not in (None, "[]") for sport in result.sports.values())


@without_gpu
def test_a_clusters_worker_refuses_such_a_gpu_and_predicting_takes_the_cpu(monkeypatch, caplog):
    with pytest.raises(InfrastructureError, match=r"set compute\.device to cpu"):
        ON_GPU.prepare_worker()
    assert local_device().type == "cpu" and not caplog.text
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert local_device().type == "cpu" and "NVIDIA driver" in caplog.text


@pytest.mark.usefixtures("ray_with_gpu")
def test_skating_trains_on_ray_without_a_compiler_and_with_a_decoder_that_crashes(
    workspace, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(resources, "_try_gpu", lambda node: None)
    monkeypatch.setattr(resources, "Placement", workers.PlacementWithCrashingDecoder)
    settings = workspace.settings
    add(settings, "skating", [str(rendered("skating", tmp_path))])
    run = RunContext(
        settings, run_steps(settings, pin(settings, "skating"), ["validate", "extract", "train"])
    )
    assert len(run.split_record.split.samples) == 8
    assert fast_paths(run) == {
        "video decoding: NVDEC",
        "video encoder: compiled, fp16 failed its check",
        "video encoder: fp16",
        "sound encoder: fp16",
        "Skating-Mixer training: CUDA graphs, compiled, bf16 failed its check",
        "Skating-Mixer training: CUDA graphs, bf16",
    }
    told = [
        message.partition(":")[0] for message in caplog.messages if "Failed to find C compiler" in message
    ]
    assert told == ["video encoder", "Skating-Mixer training"]


def test_strokes_train_from_video_alone(workspace, tmp_path, cuda):
    folder = rendered("strokes", tmp_path)
    for pose in folder.glob("*.pose.npy"):
        pose.unlink()
    add(workspace.settings, "strokes", [str(folder)])
    run = trained_here(workspace, "strokes", placement=ON_GPU)
    assert run.training.software["device"] == "cuda"
    assert fast_paths(run) == {
        "person detector: fp16",
        "pose estimator: fp16",
        "player encoder: fp16",
        "super_image training: compiled, bf16",
        "multi_task training: compiled, bf16",
        "three_classifiers training: compiled, bf16",
    }


def test_rallies_train_and_are_found_as_on_the_cpu(workspace, tmp_path, cuda):
    folder = rendered("rallies", tmp_path)
    low = ["model.threshold=0.01", "model.lone_threshold=0.01"]  # Two epochs make no network sure.
    add(workspace.settings, "rallies", [str(folder)])
    run = trained_here(workspace, "rallies", low, ON_GPU)
    assert run.training.software["device"] == "cuda" and fast_paths(run) == {"person detector: fp16"}

    bundle = Bundle.open(fetch_files(run.store, run.training.bundle, tmp_path / "bundle"))
    request = file_request(bundle.sport, {"video": min(folder.glob("*.mp4"))})
    # In fp16, a detector with random weights would choose other boxes.
    on_gpu, on_cpu = (
        Predictor(bundle, device, fast=False).predict([request])[0].answer for device in ("cuda", "cpu")
    )
    assert on_cpu.strokes
    assert [one.time for one in on_gpu.strokes] == pytest.approx(
        [one.time for one in on_cpu.strokes], abs=0.04
    )


def test_with_fast_off_the_gpu_takes_the_plain_paths(workspace, cups, cuda):
    workspace = change_settings(workspace.folder, compute={"fast": False})
    settings = workspace.settings
    add(settings, "skating", cups[:1])
    placement = Capacity([2], gpus=1).place(settings, settings.compute, tasks=1, workers=1, cpus=1)
    assert fast_paths(trained_here(workspace, placement=placement)) == {"none"}


def test_doctor_gives_the_state_and_speed_of_each_skating_path(workspace, cuda):
    findings = list(sport_findings("skating", self_test_sport(workspace.settings, "skating", ON_GPU)))
    works = ["video decoding", "video encoder", "sound encoder", "Skating-Mixer training"]
    assert sorted(finding.name for finding in findings) == sorted(f"skating: {work}" for work in works)
    assert all(finding.state == "ok" and "times its speed" in finding.detail for finding in findings)


def test_doctor_keeps_the_card_and_the_checks_of_a_sport_that_crashes(workspace, cuda, monkeypatch):
    def crash(*arguments):
        record([PathCheck("video decoding", "NVDEC", error=0.5)])
        raise MemoryError

    monkeypatch.setattr(SPORTS["skating"].family, "self_test", crash)
    result = self_test_sport(workspace.settings, "skating", ON_GPU)
    assert result.gpu and result.failure == "MemoryError"
    assert [finding.state for finding in sport_findings("skating", result)] == ["ok", "fail"]


@without_gpu
def test_a_card_without_bf16_trains_strokes_in_fp32_and_uncompiled(workspace):
    with simulated_gpu(capability=(7, 5)):
        result = self_test_sport(workspace.settings, "strokes", ON_GPU)
    assert result.failure is None
    works = ["person detector", "pose estimator", "player encoder"]
    assert [check.summary for check in result.checks] == [f"{work}: fp16" for work in works]
