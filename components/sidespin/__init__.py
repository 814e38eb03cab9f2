"""The retraining pipeline: steps, storage, gate, registry and report."""

import sidespin_models  # noqa: F401  (switches telemetry off before any library loads)
