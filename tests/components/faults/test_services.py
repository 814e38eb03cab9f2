"""Steps on different machines that share an S3 store and an MLflow server, which may go away."""

import uuid

import pytest
from mlflow import MlflowClient

from sidespin.orchestration.runner import run_steps
from sidespin.registry.ledger import read_ledger
from sidespin.registry.tracking import Registry
from sidespin.steps import register
from sidespin.steps.ingest import add
from sidespin_models.errors import InfrastructureError
from tests.servers import BUCKET, mlflow_server, s3_server, wait_until_settled
from tests.shortcuts import trained_here
from tests.workspaces import copied, dvc_pull, started, tiny_workspace

LAST_STEPS = ["evaluate", "gate", "register"]


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with (
        s3_server(tmp_path_factory.mktemp("s3")) as s3,
        mlflow_server(tmp_path_factory.mktemp("mlflow")) as mlflow,
    ):
        wait_until_settled(s3)
        yield {"S3": s3, "MLflow": mlflow}


@pytest.fixture
def shared(servers, cups, tmp_path, monkeypatch):
    servers["S3"].apply(monkeypatch)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    unique = uuid.uuid4()
    locations = {"store": f"s3://{BUCKET}/{unique}", "registry": servers["MLflow"].url}
    workspace = tiny_workspace(tmp_path / "workspace", **locations, skating={"seed": unique.int % 2**20})
    add(workspace.settings, "skating", cups)
    yield workspace
    client = MlflowClient(servers["MLflow"].url, servers["MLflow"].url)
    for model in client.search_registered_models():
        client.delete_registered_model(model.name)


@pytest.mark.parametrize("name", ["S3", "MLflow"])
def test_a_service_that_goes_away_mid_step_gives_an_error_and_then_one_version(
    shared, servers, monkeypatch, name
):
    run, render = trained_here(shared), register.render

    def render_as_it_goes_away(inputs):
        servers[name].stop()
        return render(inputs)

    with monkeypatch.context() as patch:
        patch.setattr(register, "render", render_as_it_goes_away)
        with pytest.raises(InfrastructureError, match=f"^{name} .* run the same command again"):
            run_steps(run.settings, run.state, LAST_STEPS)
    servers[name].start()
    wait_until_settled(servers["S3"])
    assert read_ledger(run.store, "skating").entries == []
    version = run_steps(run.settings, run.state, LAST_STEPS).version
    assert Registry(run.settings, "skating").versions_of(run.training_key) == [version]


def test_two_runs_at_once_on_two_machines_register_one_version(shared, tmp_path):
    run = trained_here(shared)
    runs = [started(one, "run", "skating") for one in (shared, copied(shared, tmp_path / "other"))]
    assert [process.wait() for process in runs] == [0, 0]
    [entry] = read_ledger(run.store, "skating").entries
    assert Registry(run.settings, "skating").versions_of(run.training_key) == [entry.version]


def test_dvc_pulls_from_an_s3_store_whose_credentials_it_was_not_given(shared, servers):
    shared.follow_data()
    dvc_pull(shared.folder)
    assert len(list((shared.folder / "data").rglob("*.npy"))) == 48
    assert servers["S3"].variables["AWS_ACCESS_KEY_ID"] not in (shared.folder / ".dvc" / "config").read_text()
