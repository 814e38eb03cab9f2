from sidespin.orchestration.runner import run_steps
from sidespin.registry.connection import mlflow_client
from sidespin.registry.tracking import Registry
from sidespin.steps.ingest import add
from tests.shortcuts import trained_here


def test_a_training_that_mlflow_missed_is_tracked_once_by_the_next_run(workspace, cups):
    add(workspace.settings, "skating", cups[:1])
    run = trained_here(workspace)
    for _ in range(2):
        run_steps(run.settings, run.state, ["train"])
    run_id = Registry(run.settings, "skating").experiment.run_of(run.training_key)
    with mlflow_client(run.settings) as client:
        assert client.get_run(run_id).data.params["data_version"] == "1"
        curve = client.get_metric_history(run_id, "measured/mixer-1/train_loss")
    assert [point.step for point in curve] == [1, 2, 3]
