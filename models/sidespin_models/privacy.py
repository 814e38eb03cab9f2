"""Switches off the libraries' telemetry. Must run before they are imported."""

import os

_SILENT = {
    "DVC_NO_ANALYTICS": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",
}


def silence_telemetry() -> None:
    """A variable that the user has set is left as it is."""
    for name, value in _SILENT.items():
        os.environ.setdefault(name, value)
