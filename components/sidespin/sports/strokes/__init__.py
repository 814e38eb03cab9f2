"""Table tennis: the name of a stroke from a trimmed clip."""

from typing import TYPE_CHECKING

from pydantic import Field

from sidespin.interface.settings import SportSettings
from sidespin.interface.sport import Parts, Sport
from sidespin_models.media.info import FootageRules
from sidespin_models.recipe import Section
from sidespin_models.strokes.prediction import StrokePrediction
from sidespin_models.strokes.sample import StrokeCut, StrokeDetails, StrokeTargets
from sidespin_models.strokes.settings import PROFILES, StrokesRecipe

if TYPE_CHECKING:
    from sidespin.sports.strokes import labels, metrics, report
    from sidespin_models.strokes import family, synthetic

    _PARTS: Parts = labels, metrics, report, family, synthetic


class LabelSet(Section):
    classes: tuple[str, ...] | None = Field(
        None,
        min_length=2,
        description="The only valid labels. Left out, they are the sheets' own, less any that look mistyped.",
    )


class StrokesSettings(SportSettings, StrokesRecipe):
    labels: LabelSet = Field(LabelSet(), description="What counts as a valid row.")


STROKES = Sport(
    name="strokes",
    package=__name__,
    noun="stroke",
    athlete="player",
    span=("begin", "end"),
    footage=FootageRules(noun="stroke", unit="frames", shortest_seconds=0.1, longest_seconds=30),
    sidecars={"pose": ".pose.npy"},
    cut=StrokeCut,
    targets=StrokeTargets,
    details=StrokeDetails,
    prediction=StrokePrediction,
    settings=StrokesSettings,
    recipe=StrokesRecipe,
    profiles=PROFILES,
)
