"""What every sport's model settings are built from."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

VIDEO = "video"
"""The kind of input that is raw footage. Precomputed features have kinds such as `features[1024]`."""


STORED = {"stored": True}
"""The validation context for settings that some release has stored."""


@dataclass(frozen=True)
class Added:
    """Marks a setting that a release added: `deblock: Annotated[bool, Added(before=True)] = False`."""

    before: object
    """The value that gives what earlier releases did. Their models keep it, whatever the default becomes."""


class Section(BaseModel):
    """A group of settings. Unknown keys are refused."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        return cls.model_validate(stored, context=STORED)

    @classmethod
    def added_settings(cls) -> dict[str, object]:
        """The settings that are marked `Added`, with their earlier values."""
        marks = ((name, mark) for name, field in cls.model_fields.items() for mark in field.metadata)
        return {name: mark.before for name, mark in marks if isinstance(mark, Added)}

    def without_file(self, name: str) -> Self:
        """The settings for a run that cannot get the `ModelFile` which the setting `name` names."""
        return self.model_copy(update={name: None})

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, values: object, info: ValidationInfo) -> object:
        """The migration of stored settings: one that they lack gets the value that it had in effect."""
        stored = info.context == STORED
        return cls.added_settings() | values if stored and isinstance(values, dict) else values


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


class ModelFile(Section):
    """A published network in one file, which `encoders.model_files` fetches.

    A setting of this type allows None, and a run that cannot get the file pins it to that.
    """

    name: Literal["pose_landmark_full.tflite"] = Field(description="The file's name in SIDESPIN_MODELS.")

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, value: object) -> object:
        return {"name": value} if isinstance(value, str) else value


BLAZEPOSE = ModelFile(name="pose_landmark_full.tflite")


class Recipe(Section):
    """All that decides a sport's weights, besides the data.

    A change to `features` means extraction; a change to anything else means training. Extraction has no
    revision: a model needs its own preprocessing for ever, so a new one is always an `Added` setting.
    """

    TRAINING_REVISION: ClassVar[int]
    """Raise when training gives other results for the same input."""
    SEARCH_SPACE: ClassVar[dict[str, Any]] = {}
    """What `sidespin tune` searches unless it is told otherwise, as `tuning.space` would give it."""

    features: Section | None
    model: Section
    seed: int = Field(0, ge=0, description="Seeds initial weights, batch order and augmentation.")

    def for_kind(self, kind: str) -> Self:
        """Drop the settings that this kind of input does not use, so that changing them redoes nothing."""
        return self

    def uses(self, key: str) -> bool:
        """False where other settings leave this one, by dotted key, without effect. `tune` then skips it."""
        return True

    def refit_waits(self) -> bool:
        """Whether a member's refit needs its measured fit. If not, the two can train side by side."""
        return True

    def for_member(self, member: str) -> object:
        """The settings that this member's training reads. Cross-validation reuses it while they stay."""
        return self

    def for_given(self, given: Collection[str]) -> Self:
        """Likewise for one sample with these files and fields of its cut, such as `pose` and `side`."""
        return self

    def for_picture(self, short_side: int) -> Self:
        """Likewise for one sample whose video has this size."""
        return self


SectionT = TypeVar("SectionT", bound=BaseModel)


def sections_in(settings: BaseModel, kind: type[SectionT]) -> Iterator[SectionT]:
    """The sections of that kind, at any depth."""
    for _, value in settings:
        if isinstance(value, kind):
            yield value
        elif isinstance(value, BaseModel):
            yield from sections_in(value, kind)
