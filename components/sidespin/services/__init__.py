"""Airflow, the MLflow UI and `serve` on this machine, for a workspace."""
