"""Airflow and the MLflow UI on this machine, for a workspace."""
