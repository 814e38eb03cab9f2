"""The skating recipe. The defaults are the paper's sizes."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field

from sidespin_models.recipe import VIDEO, Added, Pretrained, Recipe, Section
from sidespin_models.training.settings import TrainerSettings


class SkatingFeatures(Section):
    """The frozen encoders. The defaults are the paper's."""

    video_encoder: Pretrained = Field(
        Pretrained(name="facebook/timesformer-base-finetuned-k600"),
        description="Gives one token per run of 8 frames: a TimeSformer, a timm image network, or a DINOv2 "
        "or ViT from transformers. TimeSformer's weights are CC BY-NC 4.0, for non-commercial use only.",
    )
    sound_encoder: Pretrained | None = Field(
        Pretrained(name="MIT/ast-finetuned-audioset-10-10-0.4593"),
        description="Gives one token per clip: an AST or a Whisper model. null ignores the sound.",
    )
    size: int = Field(224, ge=32, le=1024, description="The side of the centre crop, in pixels.")
    frames_per_run: Literal[1, 2, 4, 8] = Field(
        8, description="How many of a run's 8 frames are encoded, evenly spaced. TimeSformer takes all 8."
    )
    fast_decoding: Annotated[bool, Added(before=False)] = Field(
        False,
        description="From 720p on, take the nearest reference frames, and skip deblocking if it is unseen.",
    )

    def decodes_fast(self, short_side: int) -> bool:
        """Smaller video takes little time to decode exactly."""
        return self.fast_decoding and short_side >= 720


CPU_FEATURES: dict[str, Any] = {
    "video_encoder": {"name": "timm/resnet18.a1_in1k"},
    "sound_encoder": {"name": "openai/whisper-tiny"},
    "size": 112,
    "frames_per_run": 2,
    "fast_decoding": True,
}
"""The `cpu` profile's overrides."""


class MixerSize(Section):
    """Skating-Mixer's sizes."""

    width: int = Field(512, ge=8, description="Channels of every token.")
    expansion: int = Field(2, ge=1, description="An MLP's hidden layer is this many times its input.")
    knots: int = Field(
        32, ge=2, description="Points at which the CLS Mixer learns weights, interpolated to any length."
    )
    movement: Annotated[bool, Added(before=False)] = Field(
        True,
        description="Tokens are whitened, and joined by their changes and their place in the routine. "
        "false gives the paper's plain features.",
    )


class MixerTraining(TrainerSettings):
    """How Skating-Mixer is trained."""

    epochs: int = Field(200, ge=1, description="Passes over the training routines, at most.")
    rate: float = Field(1e-4, gt=0, description="The highest learning rate.")
    weight_decay: float = Field(5e-6, ge=0, description="AdamW's decoupled weight decay.")
    patience: int | None = Field(
        40,
        ge=1,
        description="Stop after this many epochs with no lower validation loss. Acts only below `epochs`.",
    )
    dropout: float = Field(
        0.1, ge=0, lt=1, description="Dropout rate of the feature channels, per routine and step."
    )
    crop: Annotated[float, Added(before=1.0)] = Field(
        1.0, gt=0, le=1, description="The share of a routine that a step sees, from a random start."
    )
    distillation: Annotated[float, Added(before=0.0)] = Field(
        1.0, ge=0, description="The weight of the ridge regression's points for each clip in the loss."
    )


class RidgeSettings(Section):
    """The ridge regression on statistics of a whole routine, which stands beside the Mixer."""

    share: Annotated[float, Field(ge=0, le=1)] | None = Field(
        None,
        description="The ridge regression's weight in each score. null fits it on held-out competitions. "
        "0 gives the Mixer alone, and with 1 no Mixer is trained.",
    )
    penalty: float = Field(0.05, gt=0, description="The L2 penalty, with statistics of about unit variance.")
    components: int = Field(128, ge=1, description="Principal components whose products are statistics.")


class SkatingModel(Section):
    """What is trained on the features."""

    mixer: MixerSize = Field(MixerSize(), description="Skating-Mixer's sizes.")
    training: MixerTraining = Field(MixerTraining(), description="How each Mixer is trained.")
    seeds: int = Field(1, ge=1, description="Mixers that are trained from different seeds and averaged.")
    ridge: RidgeSettings = Field(RidgeSettings(), description="The ridge regression beside the Mixers.")
    half_life_years: float | None = Field(
        3.0, ge=0.1, description="A routine this much older counts half. null counts all alike."
    )
    seasons: Annotated[bool, Added(before=False)] = Field(
        True, description="Scores follow the level of the marks, which moves from season to season."
    )
    form: Annotated[bool, Added(before=False)] = Field(
        False, description="Also use the skater's earlier marks, for a forecast beside the blind score."
    )
    vectors_per_clip: int = Field(
        4, ge=1, description="Consecutive vectors that form a clip, for features of shape `[vectors, dim]`."
    )

    @property
    def mixers(self) -> int:
        return 0 if self.ridge.share == 1 else self.seeds


class SkatingRecipe(Recipe):
    TRAINING_REVISION: ClassVar[int] = 3
    SEARCH_SPACE: ClassVar[dict[str, Any]] = {
        "model.ridge.penalty": {"times": 5},
        "model.ridge.components": [64, 128, 192],
        "model.training.rate": {"times": 3},
        "model.training.crop": [0.2, 0.5, 1.0],
        "model.training.distillation": [0.0, 0.3, 1.0, 3.0],
    }

    features: SkatingFeatures | None = Field(SkatingFeatures(), description="The frozen encoders.")
    model: SkatingModel = Field(SkatingModel(), description="What is trained on the features.")

    def for_picture(self, short_side: int) -> Self:
        if not self.features or self.features.decodes_fast(short_side):
            return self
        return self.model_copy(update={"features": self.features.model_copy(update={"fast_decoding": False})})

    def for_kind(self, kind: str) -> Self:
        return self if kind == VIDEO else self.model_copy(update={"features": None})

    def uses(self, key: str) -> bool:
        return bool(self.model.mixers) or not key.startswith(("model.mixer.", "model.training."))

    def refit_waits(self) -> bool:
        """It does where validation chooses the epoch."""
        training = self.model.training
        return training.keep == "best" or (training.patience or training.epochs) < training.epochs

    def for_member(self, member: str) -> object:
        return self.seed, self.model.model_dump(exclude={"seeds": True, "form": True, "ridge": {"share"}})


PROFILES: dict[str, dict[str, Any]] = {
    "cpu": {
        "features": CPU_FEATURES,
        "model": {
            "mixer": {"width": 32, "knots": 8},
            "training": {
                "epochs": 12,
                "batch": 32,
                "rate": 2e-3,
                "weight_decay": 0.05,
                "keep": "last",
                "dropout": 0,
                "crop": 0.2,
            },
            "vectors_per_clip": 8,
        },
    },
    "cuda": {},
}

DEMO_MODEL: dict[str, Any] = {
    "mixer": {"width": 16, "knots": 4},
    "training": {"epochs": 30, "batch": 16, "rate": 5e-3, "weight_decay": 0.05, "keep": "last"},
}
"""Learns the synthetic competitions in seconds."""
