"""The stroke ensemble's settings. The defaults are the paper's sizes."""

from collections.abc import Collection
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from sidespin_models.recipe import BLAZEPOSE, Added, ModelFile, Pretrained, Recipe, Section
from sidespin_models.training.settings import TrainerSettings

PAPER_ENSEMBLES = {
    "ensemble_03": ("super_image", "three_classifiers"),
    "ensemble_04": ("super_image", "multi_task"),
}
"""The paper's runs in which the most confident of two members wins."""

PICTURES_ALONE = {"frames": 32, "encoder_size": 154, "encoder_frames": 16}
"""What a CPU looks at when it estimates no keypoints, as release 0.1.0 did."""


class StrokeFeatures(Section):
    frames: int = Field(32, ge=8, le=256, description="Frames kept of a clip, evenly spread over its time.")
    picture_size: int = Field(1080, ge=64, description="Larger video is decoded with this short side.")
    body_size: int = Field(224, ge=16, description="Side of the player's crop, in pixels.")
    hand_size: int = Field(120, ge=8, description="Side of each hand's crop, in pixels.")
    detector: Pretrained | None = Field(
        Pretrained(name="PekingU/rtdetr_r50vd_coco_o365"),
        description="A DETR or RT-DETR, for videos with no pose file. With null, the whole picture is used.",
    )
    detector_size: int = Field(640, ge=64, description="Side of the detector's input, in pixels.")
    detector_frames: int = Field(8, ge=1, description="Frames of a clip that the detector sees.")
    pose: Pretrained | None = Field(
        Pretrained(name="usyd-community/vitpose-base-simple"),
        description="A ViTPose, for videos without a pose file.",
    )
    landmarks: Annotated[ModelFile | None, Added(before=None)] = Field(
        None, description="BlazePose, for videos without a pose file. Acts only if `pose` is null."
    )
    encoder: Pretrained = Field(
        Pretrained(name="facebook/dinov2-base"), description="The frozen DINOv2 that sees the player's crops."
    )
    encoder_size: int = Field(224, ge=48, description="Side of the crops that it sees, in pixels.")
    encoder_frames: int = Field(16, ge=2, description="Frames of a clip that it sees.")

    def without_file(self, name: str) -> Self:
        """The `cpu` profile's pictures are few and small because keypoints make up for it."""
        as_in_profile = all(getattr(self, key) == PROFILES["cpu"]["features"][key] for key in PICTURES_ALONE)
        return super().without_file(name).model_copy(update=PICTURES_ALONE if as_in_profile else {})


class SuperImageSettings(Section):
    design: Annotated[Literal["adapted", "paper"], Added(before="paper")] = Field(
        "adapted",
        description="`adapted` tiles the skeleton over what moves, and `paper` the frames as filmed.",
    )
    backbone: Pretrained = Field(Pretrained(name="timm/resnet50.a1_in1k"), description="A timm ResNet.")
    stages: int = Field(4, ge=1, le=4, description="How many of its four stages are used.")
    frozen_stages: int = Field(
        0, ge=0, le=4, description="How many of those, with the stem, are not trained."
    )
    grid: int = Field(4, ge=1, description="Frames along each side of the super image.")
    tile: int = Field(224, ge=16, description="Side of one frame in it, in pixels.")
    focus: float = Field(2.0, ge=0, description="The focal loss's exponent. 0 gives cross-entropy.")
    operations: int = Field(2, ge=0, le=14, description="RandAugment operations per clip.")
    magnitude: int = Field(9, ge=0, le=30, description="RandAugment's strength, out of 30.")
    training: TrainerSettings = Field(
        TrainerSettings(epochs=30, batch=16, rate=2e-4, weight_decay=0.05, clip_norm=5.0),
        description="How it is trained.",
    )


class MultiTaskSettings(Section):
    design: Annotated[Literal["adapted", "paper"], Added(before="paper")] = Field(
        "adapted",
        description="`adapted` shows every head the pose, and `paper` shows the hand's head only the hands.",
    )
    # With fewer, the last block is two frames deep, where oneDNN's bf16 weight gradients are wrong.
    frames: int = Field(30, ge=16, description="Frames that it sees.")
    size: int = Field(120, ge=8, description="Side of the player's crop, in pixels.")
    channels: tuple[PositiveInt, PositiveInt, PositiveInt] = Field(
        (30, 60, 80), description="Channels of the three blocks of each 3D-CNN."
    )
    units: int = Field(500, ge=1, description="Outputs of each 3D-CNN.")
    lstm: int = Field(128, ge=2, description="Width of the pose LSTM, which is projected to half of that.")
    heads: tuple[PositiveInt, ...] = Field((1024, 128), description="Hidden widths of each head.")
    training: TrainerSettings = Field(
        TrainerSettings(epochs=60, batch=16, rate=3e-4, weight_decay=0.05, clip_norm=5.0),
        description="How it is trained.",
    )


class ThreeClassifiersSettings(Section):
    backbone: Pretrained | None = Field(
        Pretrained(name="MCG-NJU/videomae-base-finetuned-kinetics"),
        description="A VideoMAE. With null, each classifier is a temporal head on the frozen encoder.",
    )
    width: int = Field(64, ge=1, description="Width of a temporal head. Acts only if `backbone` is null.")
    training: TrainerSettings = Field(
        TrainerSettings(epochs=15, batch=8, rate=5e-5, weight_decay=0.05, clip_norm=5.0),
        description="How they are trained.",
    )


class StrokeModel(Section):
    super_image: SuperImageSettings | None = Field(
        SuperImageSettings(), description="The paper's run 01. Null leaves it out."
    )
    multi_task: MultiTaskSettings | None = Field(
        MultiTaskSettings(), description="The paper's run 02. Null leaves it out."
    )
    three_classifiers: ThreeClassifiersSettings | None = Field(
        ThreeClassifiersSettings(), description="The paper's run 05. Null leaves it out."
    )
    pose_filters: int = Field(1500, ge=1, description="Random filters per time scale in the keypoint probe.")
    probe_clips: int = Field(
        8000,
        ge=10,
        description="The probes learn from this many of the newest clips, which bounds their memory.",
    )
    refit_share: float = Field(
        0.3, gt=0, le=1, description="A refit trains each network further for this share of its epochs."
    )
    rule: Literal["weighted", "ensemble_03", "ensemble_04"] = Field(
        "weighted",
        description="How members are joined: calibrated and weighted, or as in the paper's run 03 or 04.",
    )

    @model_validator(mode="after")
    def _rule_has_its_members(self) -> Self:
        for member in PAPER_ENSEMBLES.get(self.rule, ()):
            if getattr(self, member) is None:
                raise ValueError(f"the rule {self.rule} needs {member}, which is null")
        return self


class StrokesRecipe(Recipe):
    TRAINING_REVISION: ClassVar[int] = 3
    SEARCH_SPACE: ClassVar[dict[str, Any]] = {
        "model.super_image.training.rate": {"times": 3},
        "model.super_image.magnitude": [0, 5, 9],
        "model.multi_task.training.rate": {"times": 3},
        "model.multi_task.lstm": [64, 128, 256],
        "model.three_classifiers.training.rate": {"times": 3},
    }

    features: StrokeFeatures = Field(StrokeFeatures(), description="What is extracted from each clip.")
    model: StrokeModel = Field(StrokeModel(), description="The members, and how they are joined.")

    def for_member(self, member: str) -> object:
        if member in StrokeModel.model_fields:
            return self.seed, getattr(self.model, member), self.model.refit_share
        return self.seed, self.model.pose_filters, self.model.probe_clips

    def for_given(self, given: Collection[str]) -> Self:
        """Beside a pose file, only a `side` can call for BlazePose. So other clips keep their features."""
        if "pose" not in given or "side" in given:
            return self
        return self.model_copy(update={"features": self.features.model_copy(update={"landmarks": None})})


def _briefly(epochs: int, rate: float) -> dict[str, Any]:
    # A few validation clips would choose an epoch by chance, and then flatter it in calibration.
    return TrainerSettings(
        epochs=epochs, rate=rate, weight_decay=0.05, clip_norm=5.0, keep="last"
    ).model_dump()


PROFILES: dict[str, dict[str, Any]] = {
    "cuda": {},
    "cpu": {
        "features": {
            "frames": 16,
            "picture_size": 540,
            "body_size": 64,
            "hand_size": 16,
            "detector": {"name": "facebook/detr-resnet-50"},
            "detector_size": 384,
            "detector_frames": 4,
            "pose": None,
            "landmarks": BLAZEPOSE.model_dump(),
            "encoder": {"name": "facebook/dinov2-small"},
            "encoder_size": 140,
            "encoder_frames": 8,
        },
        "model": {
            "super_image": {
                "backbone": {"name": "timm/resnet18.a1_in1k"},
                "stages": 1,
                "frozen_stages": 1,
                "grid": 3,
                "tile": 32,
                "operations": 1,
                "magnitude": 5,
                "training": _briefly(epochs=10, rate=2e-2),
            },
            "multi_task": {
                "frames": 16,
                "size": 16,
                "channels": [8, 16, 16],
                "units": 32,
                "lstm": 128,
                "heads": [],
                "training": _briefly(epochs=30, rate=2e-3),
            },
            "three_classifiers": {"backbone": None, "training": _briefly(epochs=15, rate=2e-3)},
            "pose_filters": 500,
        },
    },
}
"""By profile, the settings that differ from the defaults."""
