"""Runs the steps in order, and has the names under which Airflow does so."""

GPU_POOL = "sidespin_gpu"


def dag_id(sport: str, work: str) -> str:
    """`work` is ingest, retrain or promote."""
    return f"sidespin_{sport}_{work}"
