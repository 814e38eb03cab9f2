"""The DAGs as Airflow parses them. Airflow is imported in other processes only: it takes over logging."""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta

import pytest

from sidespin.orchestration import GPU_POOL
from sidespin.services.airflow_home import prepare_home
from sidespin.sports import SPORTS
from sidespin.steps import STEPS
from tests.workspaces import change_settings, tiny_workspace

HEAVY = {"torch", "ray", "dvc", "dvc_data", "mlflow", "great_expectations", "boto3", "matplotlib"}


def parse(environment):
    os.environ.clear()
    os.environ.update(environment)
    from airflow.dag_processing.dagbag import DagBag

    bag = DagBag(f"{environment['AIRFLOW_HOME']}/dags")
    dags = {
        name: {
            "page": dag.doc_md,
            "timetable": type(dag.timetable).__name__,
            "cron": getattr(getattr(dag.timetable, "timetable", dag.timetable), "expression", None),
            "tasks": {task.task_id: described(task) for task in dag.topological_sort()},
        }
        for name, dag in bag.dags.items()
    }
    return {"dags": dags, "errors": "".join(bag.import_errors.values()), "modules": set(sys.modules)}


def described(task):
    callbacks = task.on_failure_callback
    return {
        "on_failure": [one.__name__ for one in (callbacks if isinstance(callbacks, list) else [callbacks])],
        "outlets": [asset.name for asset in task.outlets],
        **{name: getattr(task, name, None) for name in ("retries", "execution_timeout", "pool")},
        **{name: getattr(task, name, None) for name in ("mode", "timeout", "soft_fail")},
    }


def parsed(environment):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(parse, environment).result()


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    workspace = tiny_workspace(tmp_path_factory.mktemp("workspace"), schedule={"ingest": "*/5 * * * *"})
    workspace = change_settings(workspace.folder, schedule={"retrain": None}, store="s3://never-asked/store")
    return parsed(prepare_home(workspace, "airflow")[1])


def test_every_dag_parses_without_the_heavy_libraries(bag):
    assert not bag["errors"]
    works = ("ingest", "retrain", "promote", "approve", "tune")
    assert bag["dags"].keys() == {f"sidespin_{sport}_{work}" for sport in SPORTS for work in works}
    assert not HEAVY & bag["modules"]


def test_every_task_has_a_failure_notice_retries_and_a_timeout(bag):
    for name, dag in bag["dags"].items():
        assert name.split("_")[1] in dag["page"]
        for task in dag["tasks"].values():
            assert task["on_failure"] == ["notify_failure"]
            assert task["retries"] > 0
            assert task["execution_timeout"] > timedelta(0)


def test_retraining_has_a_task_per_step_and_those_on_ray_share_the_gpu_pool(bag):
    tasks = bag["dags"]["sidespin_strokes_retrain"]["tasks"]
    assert list(tasks) == ["pin", *(step.name for step in STEPS)]
    assert [name for name, task in tasks.items() if task["pool"] == GPU_POOL] == [
        "extract",
        "train",
        "evaluate",
    ]
    assert tasks["register"]["outlets"] == ["sidespin_strokes_candidate"]


def test_schedules_come_from_the_settings(bag):
    dags = [bag["dags"][f"sidespin_skating_{work}"] for work in ("ingest", "retrain", "promote")]
    assert [(dag["timetable"], dag["cron"]) for dag in dags] == [
        ("CronTriggerTimetable", "*/5 * * * *"),
        ("AssetTriggeredTimetable", None),
        ("AssetOrTimeSchedule", "0 * * * *"),
    ]


def test_promotion_holds_no_worker_while_it_waits(bag):
    assert bag["dags"]["sidespin_skating_promote"]["tasks"]["decision"]["mode"] == "reschedule"
    watching = bag["dags"]["sidespin_skating_approve"]
    assert (watching["timetable"], watching["tasks"]["tag"]["mode"]) == ("ContinuousTimetable", "reschedule")


def test_an_idle_watch_for_tags_ends_each_day_without_failing(bag):
    tag = bag["dags"]["sidespin_skating_approve"]["tasks"]["tag"]
    assert (tag["timeout"], tag["soft_fail"]) == (24 * 3600, True)


def test_an_airflow_without_a_workspace_is_told_what_to_set(tmp_path):
    _, environment = prepare_home(tiny_workspace(tmp_path), "airflow")
    del environment["SIDESPIN_WORKSPACE"]
    assert "Set SIDESPIN_WORKSPACE" in parsed(environment)["errors"]
