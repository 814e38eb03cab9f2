"""How the players of a whole video are followed. The defaults suit a CPU."""

from pydantic import Field

from sidespin_models.recipe import BLAZEPOSE, ModelFile, Pretrained, Section


class Tracking(Section):
    detector: Pretrained = Field(
        Pretrained(name="facebook/detr-resnet-50"), description="A DETR or RT-DETR, which finds the players."
    )
    detector_size: int = Field(384, ge=64, description="Side of the detector's input, in pixels.")
    landmarks: ModelFile | None = Field(
        BLAZEPOSE, description="BlazePose, which follows them. With null, they have boxes but no keypoints."
    )
    rate: float = Field(12.5, ge=5, le=60, description="Pictures a second in which they are followed.")
