"""Airflow wiring for the steps."""
