"""Runs a step as a job on an existing Ray cluster."""
