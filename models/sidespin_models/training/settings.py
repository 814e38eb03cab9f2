"""How a network is trained."""

from typing import Literal

from pydantic import Field

from sidespin_models.recipe import Section


class TrainerSettings(Section):
    """AdamW over shuffled batches."""

    epochs: int = Field(20, ge=1, description="Passes over the training samples, at most.")
    batch: int = Field(16, ge=1, description="Samples in one step, over all workers together.")
    rate: float = Field(1e-3, gt=0, description="The highest learning rate.")
    weight_decay: float = Field(0.0, ge=0, description="AdamW's decoupled weight decay.")
    schedule: Literal["constant", "cosine"] = Field(
        "cosine", description="`cosine` warms up over the first twentieth of the steps, then falls to 0."
    )
    clip_norm: float | None = Field(None, gt=0, description="Gradients are clipped to this norm.")
    patience: int | None = Field(
        None,
        ge=1,
        description="Stop after this many epochs with no lower validation loss. Acts only below `epochs`.",
    )
    keep: Literal["best", "last"] = Field(
        "best", description="Which epoch's weights are kept: the best on validation, or the last."
    )
