"""What the compiled pipelines ask of Kubeflow."""

import pytest
import yaml

from sidespin.kubeflow.pipelines import compile_pipelines, retraining, write
from sidespin.settings import Settings
from sidespin.steps import STEPS
from sidespin.workspace import Workspace
from sidespin_models.errors import InputError


def documents(path):
    return yaml.load_all(path.read_text(), yaml.CSafeLoader)


def tasks_of(spec):
    graphs = [part["dag"] for part in (spec["root"], *spec["components"].values()) if "dag" in part]
    return {name: task for graph in graphs for name, task in graph["tasks"].items()}


def test_every_pod_has_the_image_secrets_and_retries_but_no_cache(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-secret-key")
    paths = compile_pipelines(Settings(), tmp_path / "new", "image:1")
    assert [path.stem for path in paths] == [
        f"sidespin-{sport}-{work}" for sport in ("skating", "strokes") for work in ("retrain", "promote")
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
            assert task["retryPolicy"]["maxRetryCount"] == 2
            (secret,) = platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"][name][
                "secretAsEnv"
            ]
            assert {"envVar": "RAY_AUTH_TOKEN", "secretKey": "auth_token"} in secret["keyToEnv"]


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
