"""Figure skating: a routine's scores from its picture and sound."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

from sidespin.interface.sport import Labels, Presentation, Renderer, Scoring, Sport
from sidespin.sports.skating.settings import SkatingSettings
from sidespin_models.interface import ModelFamily
from sidespin_models.skating.settings import PROFILES, SkatingRecipe


class Skating(Sport):
    name = "skating"
    noun = "routine"
    athlete = "skater"
    span = ("start", "end")
    sidecars: ClassVar[Mapping[str, str]] = {"audio": ".audio.npy"}
    settings = SkatingSettings
    recipe = SkatingRecipe
    profiles = PROFILES

    def labels(self) -> Labels:
        from sidespin.sports.skating import labels

        return labels

    def family(self) -> ModelFamily:
        from sidespin_models.skating import family

        return family

    def scoring(self) -> Scoring:
        from sidespin.sports.skating import scoring

        return scoring

    def presentation(self) -> Presentation:
        from sidespin.sports.skating import presentation

        return presentation

    def renderer(self) -> Renderer:
        from sidespin.sports.skating import rendering

        return rendering
