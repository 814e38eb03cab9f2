"""Everything that touches tensors. Runs without the orchestration packages."""

from sidespin_models.privacy import silence_telemetry

silence_telemetry()
