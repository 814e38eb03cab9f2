"""The rally model's settings."""

from typing import Any, ClassVar

from pydantic import Field

from sidespin_models.players.settings import Tracking
from sidespin_models.recipe import Recipe, Section
from sidespin_models.training.settings import TrainerSettings


class RallyFeatures(Section):
    picture_size: int = Field(540, ge=64, description="Larger video is decoded with this short side.")
    tracking: Tracking | None = Field(
        Tracking(), description="How the players are followed. With null, the picture's halves stand in."
    )
    sound: bool = Field(True, description="Whether the sound is used, where a video has any.")


class RallyModel(Section):
    networks: int = Field(3, ge=1, description="Networks that are trained apart, and averaged.")
    width: int = Field(48, ge=4, description="Channels of each network's temporal layers.")
    dropout: float = Field(0.1, ge=0, lt=1, description="The share of those channels that training drops.")
    threshold: float = Field(0.25, gt=0, le=1, description="The least confidence of a stroke in a rally.")
    lone_threshold: float = Field(
        0.65, gt=0, le=1, description="The least confidence of one stroke in a rally, or of a lone one."
    )
    training: TrainerSettings = Field(
        TrainerSettings(epochs=70, batch=16, rate=4e-3, weight_decay=0.05, clip_norm=1.0, keep="last"),
        description="How each is trained. A sample is a few seconds of a video.",
    )


class RalliesRecipe(Recipe):
    TRAINING_REVISION: ClassVar[int] = 1
    SEARCH_SPACE: ClassVar[dict[str, Any]] = {
        "model.training.rate": {"times": 3},
        "model.dropout": {"low": 0, "high": 0.3},
        "model.threshold": {"low": 0.15, "high": 0.45},
        "model.lone_threshold": {"low": 0.45, "high": 0.8},
    }

    features: RallyFeatures = Field(RallyFeatures(), description="What is extracted from each video.")
    model: RallyModel = Field(RallyModel(), description="The networks that find strokes.")

    def refit_waits(self) -> bool:
        return False

    def for_member(self, member: str) -> object:
        return self.seed, self.features, self.model.width, self.model.dropout, self.model.training


PROFILES: dict[str, dict[str, Any]] = {"cuda": {}, "cpu": {}}
"""By profile, the settings that differ from the defaults."""
