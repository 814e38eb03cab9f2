"""All that stands under `skating` in sidespin.yaml."""

from pydantic import Field

from sidespin.interface.settings import SportSettings
from sidespin_models.recipe import Section
from sidespin_models.skating.settings import SkatingRecipe


class ScoreLimits(Section):
    max_tes: float = Field(200, gt=0, description="A higher technical score is taken for a mistake.")
    max_pcs: float = Field(120, gt=0, description="A higher component score is taken for a mistake.")
    total_tolerance: float = Field(
        0.015, ge=0, description="How far `total` may lie from `tes + pcs - deductions`, for rounding."
    )


class SkatingSettings(SportSettings, SkatingRecipe):
    labels: ScoreLimits = Field(ScoreLimits(), description="What counts as a valid row.")
