"""Builds every sport's DAGs for the workspace in SIDESPIN_WORKSPACE."""

import os

from airflow.sdk import DAG

from sidespin.sports import SPORTS
from sidespin.workspace import Workspace
from sidespin_dags.approve import approve_dag
from sidespin_dags.ingest import ingest_dag
from sidespin_dags.promote import promote_dag
from sidespin_dags.retrain import retrain_dag
from sidespin_dags.tune import tune_dag
from sidespin_dags.wiring import Pipeline
from sidespin_models.errors import InputError


def create_dags() -> list[DAG]:
    """Call this in a file in Airflow's DAG folder."""
    if not os.environ.get("SIDESPIN_WORKSPACE"):
        raise InputError(
            "Set SIDESPIN_WORKSPACE to a workspace, for Airflow's DAG processor and its workers."
        )
    schedule = Workspace.open().settings.schedule
    pipelines = [Pipeline(sport, schedule) for sport in SPORTS]
    builders = (ingest_dag, retrain_dag, promote_dag, approve_dag, tune_dag)
    return [build(pipeline) for pipeline in pipelines for build in builders]
