"""What the compiled pipelines ask of Kubeflow."""

from pathlib import Path

import pytest
import yaml
from google.protobuf.json_format import ParseDict
from kfp.kubernetes.kubernetes_executor_config_pb2 import KubernetesExecutorConfig
from kfp.pipeline_spec.pipeline_spec_pb2 import PipelineDeploymentConfig, PipelineSpec, PlatformSpec

from sidespin.kubeflow.pipelines import compile_pipelines, retraining, write
from sidespin.kubeflow.runtime import SECRET_FOLDER
from sidespin.settings import Settings
from sidespin.sports import SPORTS
from sidespin.steps import STEPS
from sidespin.workspace import Workspace
from sidespin_models.errors import InputError


def documents(path):
    return yaml.load_all(path.read_text(), yaml.CSafeLoader)


def tasks_of(spec):
    graphs = [part["dag"] for part in (spec["root"], *spec["components"].values()) if "dag" in part]
    return {name: task for graph in graphs for name, task in graph["tasks"].items()}


def pods_of(platform):
    return platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]


def test_every_pod_has_the_image_secrets_and_retries_but_no_cache(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-secret-key")
    paths = compile_pipelines(Settings(), tmp_path / "new", "image:1")
    assert [path.stem for path in paths] == [
        f"sidespin-{sport}-{work}" for sport in SPORTS for work in ("retrain", "promote")
    ]
    assert "kfp.local only" in caplog.text
    for path in paths:
        assert "a-secret-key" not in path.read_text()
        assert "pip install" not in path.read_text()
        spec, platform = documents(path)
        for name, pod in spec["deploymentSpec"]["executors"].items():
            task = tasks_of(spec)[name.removeprefix("exec-")]
            assert pod["container"]["image"] == "image:1"
            assert not task["cachingOptions"]
            kubernetes, retries = pods_of(platform)[name], task["retryPolicy"]
            assert retries["maxRetryCount"] == 2
            # Argo kills a retry at this time after the first try's start.
            assert int(retries["backoffMaxDuration"][:-1]) > 4 * int(kubernetes["activeDeadlineSeconds"])
            (secret,) = kubernetes["secretAsVolume"]
            assert (secret["secretName"], Path(secret["mountPath"])) == ("sidespin", SECRET_FOLDER)
            assert "secretAsEnv" not in kubernetes  # Kubeflow's launcher would see it.


def fields_in(message):
    for field, value in message.ListFields():
        yield message.DESCRIPTOR.full_name.partition(".")[2], field.name
        inner = field.message_type
        values = value if field.is_repeated else [value]
        if inner and inner.GetOptions().map_entry:
            inner, values = inner.fields_by_name["value"].message_type, value.values()
        if inner and not inner.full_name.startswith("google."):
            yield from (found for each in values for found in fields_in(each))


def test_the_pipelines_use_no_field_that_kubeflow_pipelines_2_16_would_refuse(tmp_path):
    known = yaml.safe_load(Path(__file__).with_name("fields-2.16.yaml").read_text())
    used = set()
    for path in compile_pipelines(Settings(profile="cuda"), tmp_path, "image:1"):
        spec, platform = documents(path)
        parts = [(spec, PipelineSpec), (spec["deploymentSpec"], PipelineDeploymentConfig)]
        parts += [
            (platform, PlatformSpec),
            *((pod, KubernetesExecutorConfig) for pod in pods_of(platform).values()),
        ]
        used |= {found for part, kind in parts for found in fields_in(ParseDict(part, kind()))}
    assert {("PipelineTaskSpec.RetryPolicy", "max_retry_count"), ("Toleration", "key")} <= used
    assert [(message, field) for message, field in used if field not in known.get(message, ())] == []


def test_each_step_is_a_component_and_the_settings_arrive_unchanged(tmp_path):
    settings = Workspace.create(tmp_path, sections={"skating": {"seed": 7}}).settings
    spec, _ = documents(write(retraining(settings, "skating", "image:1"), tmp_path))
    assert {f"comp-{step.name}" for step in STEPS} <= set(spec["components"])
    default = spec["root"]["inputDefinitions"]["parameters"]["settings"]["defaultValue"]
    assert Settings.model_validate_json(default).model_dump_json() == default == settings.model_dump_json()


@pytest.mark.parametrize(
    ("settings", "gpus"),
    [
        ({}, {}),
        ({"profile": "cuda"}, {"extract": 1, "train": 1, "evaluate": 1}),
        (
            {"compute": {"device": "cuda", "lanes": 3, "workers": 2}},
            {"extract": 3, "train": 6, "evaluate": 1},
        ),
        ({"profile": "cuda", "compute": {"device": "cpu"}}, {}),
        ({"profile": "cuda", "ray": "http://127.0.0.1:9"}, {}),
    ],
)
def test_gpus_are_requested_only_where_ray_runs_in_the_pod(tmp_path, settings, gpus):
    spec, _ = documents(write(retraining(Settings.model_validate(settings), "strokes", "image:1"), tmp_path))
    requested = {
        name.removeprefix("exec-"): int(accelerator["resourceCount"])
        for name, pod in spec["deploymentSpec"]["executors"].items()
        if (accelerator := pod["container"]["resources"].get("accelerator"))
    }
    assert requested == gpus


def test_a_file_is_no_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Name another folder"):
        compile_pipelines(Settings(), tmp_path / "file", "image:1")
