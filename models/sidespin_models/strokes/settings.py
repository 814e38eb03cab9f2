"""The stroke ensemble's settings. The defaults are the paper's sizes."""

from typing import Any, ClassVar, Literal

from pydantic import Field

from sidespin_models.recipe import Pretrained, Recipe, Section


class StrokeFeatures(Section):
    frames: int = Field(32, ge=8, le=256, description="Frames kept of a clip, evenly spread over its time.")
    body_size: int = Field(224, ge=16, description="Side of the player's crop, in pixels.")
    hand_size: int = Field(120, ge=8, description="Side of each hand's crop, in pixels.")
    detector: Pretrained | None = Field(
        Pretrained(name="PekingU/rtdetr_r50vd_coco_o365"),
        description="Finds people where no pose file does. With null, the whole picture is the player.",
    )
    detector_size: int = Field(640, ge=64, description="The detector sees this many pixels, squared.")
    detector_frames: int = Field(8, ge=1, description="Frames of a clip that the detector sees.")
    pose: Pretrained | None = Field(
        Pretrained(name="usyd-community/vitpose-base-simple"),
        description="A ViTPose for videos without a pose file. With null, those have no keypoints.",
    )
    encoder: Pretrained = Field(
        Pretrained(name="facebook/dinov2-base"), description="The frozen encoder of the player's crops."
    )
    encoder_size: int = Field(224, ge=28, description="Side of the crops that it sees, in pixels.")
    encoder_frames: int = Field(16, ge=4, description="Frames of a clip that it sees.")


class StrokeModel(Section):
    rule: Literal["weighted", "03", "04"] = Field(
        "weighted",
        description="How members are joined: calibrated and weighted, or as the paper's run 03 or 04.",
    )


class StrokesRecipe(Recipe):
    FEATURES_REVISION: ClassVar[int] = 1
    TRAINING_REVISION: ClassVar[int] = 1

    features: StrokeFeatures = Field(StrokeFeatures(), description="What is extracted from each clip.")
    model: StrokeModel = Field(StrokeModel(), description="The members, and how they are joined.")


PROFILES: dict[str, dict[str, Any]] = {
    "cuda": {},
    "cpu": {
        "features": {
            "body_size": 64,
            "hand_size": 16,
            "detector": {"name": "facebook/detr-resnet-50"},
            "detector_size": 384,
            "detector_frames": 3,
            "pose": None,
            "encoder": {"name": "facebook/dinov2-small"},
            "encoder_size": 140,
        },
    },
}
"""By profile, the settings that differ from the defaults."""
