"""All that stands under `strokes` in sidespin.yaml."""

from pydantic import Field

from sidespin.interface.settings import SportSettings
from sidespin_models.recipe import Section
from sidespin_models.strokes.settings import StrokesRecipe


class LabelSet(Section):
    classes: tuple[str, ...] | None = Field(
        None,
        min_length=2,
        description="The only valid labels. Left out, they are the sheets' own, less any that look mistyped.",
    )


class StrokesSettings(SportSettings, StrokesRecipe):
    labels: LabelSet = Field(LabelSet(), description="What counts as a valid row.")
