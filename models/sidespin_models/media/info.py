"""What inspecting an input file found."""

from pydantic import BaseModel, ConfigDict


class MediaInfo(BaseModel):
    """A video's measures as it is shown, an array's shape, or why the file is unusable."""

    model_config = ConfigDict(frozen=True)

    problem: str | None = None
    seconds: float = 0.0
    frames: int = 0
    width: int = 0
    height: int = 0
    sound: bool = False
    shape: tuple[int, ...] | None = None
    """Set for `.npy` files alone."""
