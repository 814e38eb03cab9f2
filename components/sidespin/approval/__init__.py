"""Decisions on versions, and the pages in MLflow that approvers make them on."""
