"""Figure skating: a routine's scores from its picture and sound."""

from typing import TYPE_CHECKING

from pydantic import Field

from sidespin.interface.settings import SportSettings
from sidespin.interface.sport import Parts, Sport
from sidespin_models.media.info import FootageRules
from sidespin_models.recipe import Section
from sidespin_models.skating.prediction import RoutinePrediction
from sidespin_models.skating.sample import RoutineCut, RoutineDetails, RoutineScores
from sidespin_models.skating.settings import PROFILES, SkatingRecipe

if TYPE_CHECKING:
    from sidespin.sports.skating import labels, metrics, report
    from sidespin_models.skating import family, synthetic

    _PARTS: Parts = labels, metrics, report, family, synthetic


class ScoreLimits(Section):
    max_tes: float = Field(200, gt=0, description="A higher technical score is taken for a mistake.")
    max_pcs: float = Field(120, gt=0, description="A higher component score is taken for a mistake.")
    total_tolerance: float = Field(
        0.015, ge=0, description="How far `total` may lie from `tes + pcs - deductions`, for rounding."
    )


class SkatingSettings(SportSettings, SkatingRecipe):
    labels: ScoreLimits = Field(ScoreLimits(), description="What counts as a valid row.")


SKATING = Sport(
    name="skating",
    package=__name__,
    noun="routine",
    athlete="skater",
    span=("start", "end"),
    footage=FootageRules(
        noun="routine", unit="seconds", shortest_seconds=0.9, longest_seconds=900, sound=True
    ),
    sidecars={"audio": ".audio.npy"},
    cut=RoutineCut,
    targets=RoutineScores,
    details=RoutineDetails,
    prediction=RoutinePrediction,
    settings=SkatingSettings,
    recipe=SkatingRecipe,
    profiles=PROFILES,
)
