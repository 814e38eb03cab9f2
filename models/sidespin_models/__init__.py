"""Everything that touches tensors. Sets what libraries must find in the environment before they load."""

import os

_NO_TELEMETRY = {
    "DVC_NO_ANALYTICS": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",
}
# PyTorch's threads spin for milliseconds while they wait for each other, which on a busy machine keeps
# the awaited thread off its core and makes training many times slower.
_BRIEF_SPIN = {"GOMP_SPINCOUNT": "2000"}
_QUIET = {"HF_HUB_VERBOSITY": "error"}

for _name, _value in (_NO_TELEMETRY | _BRIEF_SPIN | _QUIET).items():
    os.environ.setdefault(_name, _value)  # The user's own value stays.
