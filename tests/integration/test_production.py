"""From the S3 inbox to a new champion: Airflow's scheduler, MLflow on PostgreSQL, and a Ray cluster."""

from mlflow import MlflowClient

from sidespin.registry.ledger import read_ledger
from sidespin.steps.ingest import add
from sidespin.storage import open_store
from tests.competitions import skating_competition
from tests.integration.running import up
from tests.servers import eventually

INGEST, RETRAIN, PROMOTE = (f"sidespin_skating_{work}" for work in ("ingest", "retrain", "promote"))
MODEL = "sidespin-skating"


def test_a_competition_in_the_inbox_becomes_the_champion(stack, webhook, tmp_path):
    schedule = {"ingest": None, "retrain": None, "promote": None, "approval_seconds": 3}
    skating = {"split": {"refit": False}, "model": {"training": {"epochs": 8}}}
    workspace = stack.workspace(
        tmp_path / "workspace", schedule=schedule, skating=skating, compute={"device": "cpu"}
    )
    store, mlflow = workspace.store, MlflowClient(stack.mlflow.url, stack.mlflow.url)
    add(workspace.settings, "skating", [str(skating_competition(tmp_path, number)) for number in range(1, 6)])
    for file in skating_competition(tmp_path, 6).iterdir():
        open_store(workspace.settings.inbox).upload(f"skating/cup-06/{file.name}", file)

    with up(workspace) as airflow:
        for dag in airflow.dags():
            if dag["dag_id"].endswith("_approve"):  # It would take the tag from the promotion's own wait.
                airflow.pause(dag["dag_id"])
        assert airflow.outcome(INGEST, airflow.trigger(INGEST)) == "success"
        [retraining] = eventually(lambda: airflow.runs(RETRAIN), pause=1)
        assert retraining["run_type"] == "asset_triggered"
        assert airflow.outcome(RETRAIN, retraining["dag_run_id"]) == "success"
        candidate = read_ledger(store, "skating").candidate(1)
        assert candidate.verdict == "pass"
        assert "cup-06" in candidate.tested_on
        links = airflow.ask(f"dags/{RETRAIN}/dagRuns/{retraining['dag_run_id']}/taskInstances/register/links")
        assert links["extra_links"] == {"Report": candidate.report_url, "MLflow run": candidate.mlflow_url}

        [promotion] = eventually(lambda: [run["dag_run_id"] for run in airflow.runs(PROMOTE)], pause=1)
        eventually(
            lambda: "up_for_reschedule" in [task["state"] for task in airflow.tasks(PROMOTE, promotion)],
            pause=1,
        )
        assert mlflow.get_registered_model(MODEL).aliases == {}

        mistaken = airflow.trigger(RETRAIN, overrides=["sed={{ 6 * 7 }}"])
        mlflow.set_model_version_tag(MODEL, "1", "approved_by", "Approver 01")
        assert airflow.outcome(PROMOTE, promotion) == "success"
        assert mlflow.get_registered_model(MODEL).aliases == {"champion": "1"}
        assert read_ledger(store, "skating").entries[-1].by == "Approver 01"

        assert airflow.outcome(RETRAIN, mistaken) == "failed"
        failure = eventually(lambda: next((text for text in webhook if "failed in pin" in text), None))
        assert "Did you mean skating.seed?" in failure
        assert airflow.stop() == []

    assert any("waits for approval" in text and candidate.report_url in text for text in webhook)
    assert "Submitted the Ray job" in "".join(
        log.read_text() for log in airflow.home.rglob("task_id=train/*")
    )

    jobs = stack.jobs()
    written = {
        **{str(path): path.read_bytes() for path in workspace.folder.rglob("*") if path.is_file()},
        **{entry.key: store.read(entry.key) for entry in store.entries("")},
        "jobs": repr([jobs, *(stack.ask_ray(f"{job['submission_id']}/logs") for job in jobs)]).encode(),
        "MLflow": repr([mlflow.get_run(candidate.mlflow_run), mlflow.get_model_version(MODEL, "1")]).encode(),
        "webhook": repr(webhook).encode(),
    }
    assert {candidate.report, str(workspace.folder / ".dvc" / "config")} <= written.keys()
    for secret in (*stack.secrets, "a-secret-hook"):
        assert [name for name, content in written.items() if secret.encode() in content] == []
