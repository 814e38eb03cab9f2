"""The settings that every sport has."""

from typing import Annotated, Any, Self

from pydantic import Field, ValidationInfo, model_validator

from sidespin_models.recipe import STORED, Added, Section


class SplitSettings(Section):
    use_column: bool = Field(True, description="Obey the sheets' `split` column where there is one.")
    min_test: int = Field(3, ge=2, description="Fewest competitions in the test window.")
    max_test: int = Field(6, ge=2, description="Most competitions in the test window.")
    max_validation: int = Field(3, ge=1, description="Most competitions in the validation window.")
    refit: bool = Field(True, description="Serve the same recipe refitted on all data.")

    @model_validator(mode="after")
    def _ordered(self, info: ValidationInfo) -> Self:
        # A run that 0.1.0 stored must still open.
        if info.context != STORED and self.min_test > self.max_test:
            raise ValueError(
                f"min_test ({self.min_test}) is above max_test ({self.max_test}); raise max_test too"
            )
        return self


class GateSettings(Section):
    margin: float = Field(0.1, ge=0, description="How far the loss may exceed the champion's: 0.1 is 10%.")
    confidence: float = Field(
        0.95, gt=0.5, lt=1, description="Confidence level of the non-inferiority and slice checks."
    )
    min_competitions: int = Field(3, ge=2, description="With fewer to compare on, nothing passes.")
    min_slice: int = Field(10, ge=2, description="Smaller slices are reported but cannot veto.")
    floors: dict[str, float] = Field({}, description="Lowest allowed value, by metric.")
    ceilings: dict[str, float] = Field({}, description="Highest allowed value, by metric.")


class TuningSettings(Section):
    trials: int = Field(20, ge=2, le=1000, description="How many settings `tune` scores, today's included.")
    folds: int = Field(5, ge=2, description="Folds of whole competitions that each trial is scored on.")
    space: dict[str, Any] | None = Field(
        None, description="The values to search, by setting. Left out, the sport's own search space."
    )
    refit: bool = Field(False, description="Score each fold's refit, which takes up to twice as long.")


class SportSettings(Section):
    """Each sport's settings derive from this and from its Recipe."""

    input_kind: str | None = Field(
        None, description="Which kind of input to train on, such as `video`. Left out, the commonest."
    )
    labels: Section = Field(Section(), description="What counts as a valid row.")
    split: SplitSettings = SplitSettings()
    gate: GateSettings = GateSettings()
    tuning: Annotated[TuningSettings, Added(before=TuningSettings())] = TuningSettings()
