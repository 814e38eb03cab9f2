"""What every sport's model settings are built from."""

from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

VIDEO = "video"
"""The kind of input that is raw footage. Precomputed features have kinds such as `features[1024]`."""


class Section(BaseModel):
    """A group of settings. Unknown keys are refused."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Pretrained(Section):
    """Published weights."""

    name: str = Field(description="A Hugging Face repository, or a folder.")
    revision: str | None = Field(None, description="A commit. Left out, the one first seen is kept.")

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, value: object) -> object:
        return {"name": value} if isinstance(value, str) else value

    @field_validator("name")
    @classmethod
    def _absolute_folder(cls, name: str, info: ValidationInfo) -> str:
        if not name.startswith((".", "~")):
            return name
        return str(Path((info.context or {}).get("folder", "."), Path(name).expanduser()).resolve())


class Recipe(Section):
    """All that decides a sport's weights, besides the data.

    A change to `features` means extraction; a change to anything else means training.
    """

    FEATURES_REVISION: ClassVar[int]
    """Raise when extraction gives other results for the same input."""
    TRAINING_REVISION: ClassVar[int]
    """Raise when training gives other results for the same input."""

    features: Section | None
    model: Section
    seed: int = Field(0, ge=0, description="Seeds initial weights, batch order and augmentation.")

    def for_kind(self, kind: str) -> Self:
        """Drop the settings that this kind of input does not use, so that changing them redoes nothing."""
        return self
