"""Everything that touches tensors. Runs without the orchestration packages."""

from sidespin_models.environment import prepare_environment

prepare_environment()
