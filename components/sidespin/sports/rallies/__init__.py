"""Table tennis: who hit the ball, and when, in untrimmed video."""

from typing import TYPE_CHECKING

from sidespin.interface.settings import SportSettings
from sidespin.interface.sport import Parts, Sport
from sidespin_models.media.info import FootageRules
from sidespin_models.rallies.prediction import RallyPrediction
from sidespin_models.rallies.sample import RallyCut, RallyDetails, RallyTargets
from sidespin_models.rallies.settings import PROFILES, RalliesRecipe

if TYPE_CHECKING:
    from sidespin.sports.rallies import labels, metrics, report
    from sidespin_models.rallies import family, synthetic

    _PARTS: Parts = labels, metrics, report, family, synthetic


class RalliesSettings(SportSettings, RalliesRecipe):
    pass


RALLIES = Sport(
    name="rallies",
    package=__name__,
    noun="video",
    athlete="player",
    span=("start", "end"),
    footage=FootageRules(
        noun="match", unit="seconds", shortest_seconds=0, longest_seconds=float("inf"), fewest_frames=1,
        sound=True, untrimmed=True,
    ),
    sidecars={},
    cut=RallyCut,
    targets=RallyTargets,
    details=RallyDetails,
    prediction=RallyPrediction,
    settings=RalliesSettings,
    recipe=RalliesRecipe,
    profiles=PROFILES,
    named_by="strokes",
)  # fmt: skip
