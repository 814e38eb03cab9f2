"""The compiled pipelines under kfp.local. Its tasks share nothing but a real S3 server and MLflow server."""

import json
import tempfile
from pathlib import Path

import pytest
from huggingface_hub.constants import HF_HOME
from kfp import components, local
from kfp.local import subprocess_task_handler
from mlflow import MlflowClient

from sidespin.kubeflow.pipelines import compile_pipelines
from sidespin.registry.tracking import APPROVED_BY, Registry
from sidespin.steps import STEPS
from sidespin.storage import open_store
from tests.competitions import skating_competition
from tests.servers import BUCKET, mlflow_server, s3_server
from tests.workspaces import sidespin_json, tiny_workspace

pytestmark = pytest.mark.filterwarnings(
    "ignore:You may be attemping to run a task", "ignore:.*have no effect in the current local runner"
)

ALWAYS = ["ingest", "pin", "validate", "has-work"]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, forks):
    folder = tmp_path_factory.mktemp("kubeflow")
    with (
        s3_server(folder) as s3,
        mlflow_server(folder) as registry,
        pytest.MonkeyPatch.context() as monkeypatch,
    ):
        s3.apply(monkeypatch)
        yield tiny_workspace(
            folder / "workspace",
            store=f"s3://{BUCKET}/kubeflow/store",
            inbox=f"s3://{BUCKET}/kubeflow/inbox",
            registry=registry.url,
            compute={"lanes": 1},
        )


class Pods:
    """Starts each task as a pod would: in an empty folder, and with an empty cache of the store."""

    def __init__(self, workspace, folder, monkeypatch):
        self.folder = folder
        self.pipelines = {
            path.stem: path for path in compile_pipelines(workspace.settings, folder, "sidespin")
        }
        self.start_process = subprocess_task_handler.run_local_subprocess
        monkeypatch.setattr(subprocess_task_handler, "run_local_subprocess", self.start)

    def start(self, full_command, env_vars):
        result = Path(
            json.loads(full_command[full_command.index("--executor_input") + 1])["outputs"]["outputFile"]
        )
        here, cache = tempfile.mkdtemp(dir=self.folder), tempfile.mkdtemp(dir=self.folder)
        command = ["sh", "-c", 'cd "$0" && exec "$@"', here, *full_command]
        status = self.start_process(command, env_vars | {"XDG_CACHE_HOME": cache, "HF_HOME": HF_HOME})
        assert not list(Path(here).iterdir())
        task = result.parent.name
        self.started.append(task)
        self.outputs[task] = json.loads(result.read_text()) if result.exists() else None
        return status

    def run(self, name, **parameters):
        self.started, self.outputs = [], {}
        local.init(local.SubprocessRunner(use_venv=False), str(self.folder / "outputs"))
        components.load_component_from_file(self.pipelines[f"sidespin-{name}"])(**parameters)

    def returned(self, task):
        return self.outputs[task]["parameterValues"]["Output"]


@pytest.fixture
def pods(workspace, tmp_path, monkeypatch):
    monkeypatch.setattr(local.config.LocalExecutionConfig, "instance", None)  # Restored afterwards.
    monkeypatch.setattr("kfp.local.orchestrator.task_executor.time", Impatient)
    return Pods(workspace, tmp_path, monkeypatch)


class Impatient:
    """kfp.local would wait for minutes between retries."""

    sleep = staticmethod(lambda seconds: None)


def retrain_and_compare(workspace, pods, sport, competitions):
    inbox = open_store(workspace.settings.inbox)
    for path in competitions.glob("*/*"):
        inbox.upload(f"{sport}/{path.relative_to(competitions).as_posix()}", path)
    pods.run(f"{sport}-retrain")
    assert pods.started == [
        *ALWAYS,
        *(step.name for step in STEPS[1:]),
        "publish",
        "finish",
        "report-failure",
    ]
    state = json.loads(pods.returned("register"))
    assert (state["outcome"], state["version"]) == ("registered", 1)

    # The command line finds its own training key registered, or it would train version 2.
    result = sidespin_json(workspace, "run", sport)
    assert (result["outcome"], result["version"], result["verdict"]) == ("up_to_date", 1, state["verdict"])

    artifacts = pods.outputs["publish"]["artifacts"]
    (metrics,), (report,) = (artifacts[name]["artifacts"] for name in ("metrics", "report"))
    assert metrics["metadata"] == result["metrics"] != {}
    assert Path(report["uri"]).read_bytes() == Path(result["report"]).read_bytes()


def test_skating_goes_from_the_inbox_to_a_champion(workspace, pods, tmp_path, webhook):
    for number in range(6):
        skating_competition(tmp_path / "new", number)
    retrain_and_compare(workspace, pods, "skating", tmp_path / "new")

    pods.run("skating-retrain")
    assert pods.started == [*ALWAYS, "finish-2", "report-failure"]

    registry, url = Registry(workspace.settings, "skating"), workspace.settings.registry
    MlflowClient(url, url).set_model_version_tag(registry.name, "1", APPROVED_BY, "Approver 01")
    pods.run("skating-promote")
    assert pods.returned("check-live") == registry.champion() == 1
    assert [notice for notice in webhook if "Kubeflow" in notice] == []


def test_a_step_is_retried_and_its_failure_sends_one_notice(pods, webhook):
    with pytest.raises(RuntimeError):
        pods.run("skating-retrain", data_version=99)
    assert pods.started == ["ingest", "pin", "pin", "pin", "report-failure"]
    (notice,) = webhook
    assert "sidespin-skating-retrain failed" in notice
