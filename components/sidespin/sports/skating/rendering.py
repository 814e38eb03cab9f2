"""Synthetic skating competitions, and a recipe small enough to learn them in seconds."""

from sidespin_models.interface import Json
from sidespin_models.skating.settings import DEMO_MODEL
from sidespin_models.skating.synthetic import DEMO_FEATURES, render

__all__ = ["SETTINGS", "render"]

SETTINGS: Json = {"features": DEMO_FEATURES, "model": DEMO_MODEL}
