"""The names that Airflow knows sidespin's DAGs and pool by."""

GPU_POOL = "sidespin_gpu"


def dag_id(sport: str, work: str) -> str:
    """`work` is ingest, retrain or promote."""
    return f"sidespin_{sport}_{work}"
