"""Measurements of speed and of model quality. Run each with `python -m benchmarks.<name>`."""
