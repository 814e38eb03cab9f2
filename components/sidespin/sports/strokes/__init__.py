"""Table tennis: the name of a stroke from a trimmed clip."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

from sidespin.interface.sport import Labels, Presentation, Renderer, Scoring, Sport
from sidespin.sports.strokes.settings import StrokesSettings
from sidespin_models.interface import ModelFamily
from sidespin_models.strokes.settings import PROFILES, StrokesRecipe


class Strokes(Sport):
    name = "strokes"
    noun = "stroke"
    athlete = "player"
    span = ("begin", "end")
    sidecars: ClassVar[Mapping[str, str]] = {"pose": ".pose.npy"}
    settings = StrokesSettings
    recipe = StrokesRecipe
    profiles = PROFILES

    def labels(self) -> Labels:
        from sidespin.sports.strokes import labels

        return labels

    def family(self) -> ModelFamily:
        from sidespin_models.strokes import family

        return family

    def scoring(self) -> Scoring:
        from sidespin.sports.strokes import scoring

        return scoring

    def presentation(self) -> Presentation:
        from sidespin.sports.strokes import presentation

        return presentation

    def renderer(self) -> Renderer:
        from sidespin_models.strokes import synthetic

        return synthetic
