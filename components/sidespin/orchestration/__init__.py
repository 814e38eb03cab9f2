"""Runs the steps in order: in one process, under Airflow or in Kubeflow."""
