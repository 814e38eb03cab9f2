"""Airflow's command line, with the steps' libraries imported first. `up` runs the scheduler through it.

Each task is forked from the scheduler, and would otherwise spend most of its time importing them.
"""

import gc
from importlib import import_module

from sidespin.compute.session import WORKERS_IMPORT
from sidespin.steps import STEPS

_TASKS_IMPORT = (
    *WORKERS_IMPORT,
    *(f"sidespin.steps.{step.name}" for step in STEPS),
    "sidespin.approval.decisions",
    "sidespin.data.expectations",
    "mlflow.store.model_registry.sqlalchemy_store",
    "mlflow.store.tracking.sqlalchemy_store",
    "sidespin.workspace",
)

if __name__ == "__main__":
    gc.set_threshold(100_000)
    from airflow.__main__ import main

    for name in _TASKS_IMPORT:
        import_module(name)
    main()
