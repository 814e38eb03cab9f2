"""Settings for turning a routine's video into features."""

from typing import Any, Literal

from pydantic import Field

from sidespin_models.recipe import Pretrained, Section


class SkatingFeatures(Section):
    """The frozen encoders. The defaults are the paper's."""

    video_encoder: Pretrained = Field(
        Pretrained(name="facebook/timesformer-base-finetuned-k600"),
        description="Gives one token per run of 8 frames: a TimeSformer, a timm image network, or a DINOv2 "
        "or ViT from transformers. The default's weights are CC BY-NC 4.0, for non-commercial use only.",
    )
    sound_encoder: Pretrained | None = Field(
        Pretrained(name="MIT/ast-finetuned-audioset-10-10-0.4593"),
        description="Gives one token per clip: an AST or a Whisper model. null ignores the sound.",
    )
    size: int = Field(224, ge=32, le=1024, description="The side of the centre crop, in pixels.")
    frames_per_run: Literal[1, 2, 4, 8] = Field(
        8, description="How many of a run's 8 frames are encoded, evenly spaced. TimeSformer takes all 8."
    )


CPU_FEATURES: dict[str, Any] = {
    "video_encoder": {"name": "timm/resnet18.a1_in1k"},
    "sound_encoder": {"name": "openai/whisper-tiny"},
    "size": 112,
    "frames_per_run": 2,
}
"""The `cpu` profile's overrides."""
