"""Synthetic skating competitions, and a recipe small enough to learn them in seconds."""

from sidespin_models.contract import Json
from sidespin_models.skating.rendering import DEMO_FEATURES, render
from sidespin_models.skating.settings import DEMO_MODEL

__all__ = ["SETTINGS", "render"]

SETTINGS: Json = {"features": DEMO_FEATURES, "model": DEMO_MODEL}
