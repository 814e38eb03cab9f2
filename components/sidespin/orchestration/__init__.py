"""Runs the steps in order, and has the names under which Airflow does so."""

GPU_POOL = "sidespin_gpu"
NONE_HELD_BACK = "none_held_back"
"""The task that fails while a competition is held back. That is a finding, and no fault."""


def dag_id(sport: str, work: str) -> str:
    """`work` is ingest, retrain, promote, approve or tune."""
    return f"sidespin_{sport}_{work}"
