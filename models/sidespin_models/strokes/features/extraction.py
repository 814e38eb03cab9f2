"""Turns clips into stored features: threads decode them while the caller's thread runs the networks.

| Feature | Shape | Holds |
|---|---|---|
| `body` | uint8 `[frames, size, size, 3]` | the player |
| `appearance` | float16 `[frames', 2, 2, width]` | see `regions` |
| `scene` | uint8 `[frames, 18, 32]` | the whole picture in grey, by which twins are found |
| `seconds`, `nobody_found` | `[1]` | |

Where there are keypoints, also:

| `pose` | float32 `[frames, 17, 2]` | in picture heights |
| `hands` | uint8 `[frames, size, 2 * size, 3]` | the left hand, and beside it the right |
| `arms` | float16 `[frames', 2, 3, width]` | see `regions` |
"""

from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from sidespin_models.encoders.preprocessing import crop, resize
from sidespin_models.errors import InfrastructureError, InputError
from sidespin_models.interface import Extracted, ExtractionFailure, Features, Recording
from sidespin_models.media.interleaving import interleave
from sidespin_models.strokes.features import skeleton
from sidespin_models.strokes.features.clips import DecodedClip, read_clips, spread
from sidespin_models.strokes.features.detection import (
    Framing,
    PersonDetector,
    boxes_around,
    follow_player,
    holds,
)
from sidespin_models.strokes.features.regions import RegionEncoder
from sidespin_models.strokes.features.skeleton import PoseEstimator
from sidespin_models.strokes.settings import StrokeFeatures

_SCENE_SIZE = (18, 32)
_GPU_READERS = 8


class StrokeExtractor:
    """The detector and the pose estimator are loaded when a clip first needs them."""

    def __init__(self, settings: StrokeFeatures, device: torch.device) -> None:
        self._settings = settings
        self._device = device
        self._encoder = RegionEncoder(settings.encoder, settings.encoder_size, device)

    @cached_property
    def _detector(self) -> PersonDetector | None:
        weights = self._settings.detector
        return PersonDetector(weights, self._settings.detector_size, self._device) if weights else None

    @cached_property
    def _estimator(self) -> PoseEstimator | None:
        return PoseEstimator(self._settings.pose, self._device) if self._settings.pose else None

    def extract(self, recordings: Iterable[Recording]) -> Iterator[Extracted | ExtractionFailure]:
        """Results come in the order they finish. A file must stay in place until its last one."""
        threads = _GPU_READERS if self._device.type == "cuda" else 1
        readers = (read_clips(recording, self._settings) for recording in recordings)
        with closing(interleave(readers, threads, ahead=threads)) as arrivals:
            try:
                for clip in arrivals:
                    yield (
                        clip
                        if isinstance(clip, ExtractionFailure)
                        else Extracted(clip.key, self._features(clip))
                    )
            except torch.OutOfMemoryError as error:
                raise InfrastructureError(
                    "The GPU has too little free memory for one clip. End other work on it, or lower "
                    "features.frames and features.detector_frames."
                ) from error

    def locate(self, clip: DecodedClip) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The player's boxes `[frames, 4]` and pose `[frames, 17, 2]` in pixels, where there are any."""
        height, width = clip.frames[0].shape[:2]
        pose = None if clip.pose is None else clip.pose * (width, height)
        # A pose file follows one person, who may be the labelled player's opponent.
        other_half = pose is not None and clip.side == (
            "left" if pose[..., 0].mean() > width / 2 else "right"
        )
        if pose is None or other_half:
            boxes = self._detect(clip)
            if boxes is not None and (pose is None or not holds(boxes, pose)):
                pose = self._estimate(clip, boxes)
            if pose is None:
                return boxes, None
        return boxes_around(pose), pose

    def _detect(self, clip: DecodedClip) -> np.ndarray | None:
        width = clip.frames[0].shape[1]
        if self._detector is None:
            return None
        some = np.unique(spread(self._settings.detector_frames, len(clip.frames)))
        people = self._detector(np.stack([clip.frames[index] for index in some]))
        return follow_player(people, clip.times[some], clip.times, clip.side, width)

    def _estimate(self, clip: DecodedClip, boxes: np.ndarray) -> np.ndarray | None:
        if self._estimator is None:
            return None
        _, distinct = np.unique(clip.numbers, return_index=True)
        found = self._estimator([clip.frames[index] for index in distinct], boxes[distinct])
        return skeleton.resample(found, clip.shown_at[distinct], clip.times)

    def _features(self, clip: DecodedClip) -> Features:
        settings, (height, width) = self._settings, clip.frames[0].shape[:2]
        boxes, pose = self.locate(clip)
        if boxes is None:
            framing = Framing.whole(len(clip.frames), height, width)
        else:
            framing = Framing.around(boxes, max(height, width))
        crops = crop(clip.frames, framing.centres, framing.side, framing.side).to(self._device)
        features = {
            "body": resize(crops, (settings.body_size, settings.body_size)),
            "scene": _thumbnails(clip),
            "seconds": torch.tensor([clip.seconds], dtype=torch.float32),
            "nobody_found": torch.tensor([boxes is None and settings.detector is not None]),
        }
        encoded, joints = spread(settings.encoder_frames, len(clip.frames)), None
        if pose is not None:
            features["pose"] = torch.tensor(pose / height, dtype=torch.float32)
            features["hands"] = self._hands(clip, pose, framing.side)
            within = (pose - framing.centres[:, None]) * 2 / framing.side
            joints = torch.tensor(within[encoded], dtype=torch.float32, device=self._device)
        regions = {name: values.half() for name, values in self._encoder(crops[encoded], joints).items()}
        if not regions["appearance"].isfinite().all():
            raise InputError(
                f"{settings.encoder.name} gave NaN or infinite features. Download it again, or name another."
            )
        return {name: values.contiguous().cpu().numpy() for name, values in (features | regions).items()}

    def _hands(self, clip: DecodedClip, pose: np.ndarray, body_side: int) -> Tensor:
        """A square about each wrist, with a forearm's length from its middle to its edge."""
        forearms = np.linalg.norm(pose[:, skeleton.WRISTS] - pose[:, skeleton.ELBOWS], axis=-1)
        # A forearm that points at the camera looks short, so its longer views are taken for the clip.
        side = int(np.clip(2 * np.quantile(forearms, 0.9), 4, body_side))
        squares = [
            crop(clip.frames, pose[:, wrist], side, side).to(self._device) for wrist in skeleton.WRISTS
        ]
        size = (self._settings.hand_size, self._settings.hand_size)
        return torch.cat([resize(square, size) for square in squares], dim=2)


def _thumbnails(clip: DecodedClip) -> Tensor:
    """Green stands in for grey, and most pixels are skipped before the rest are averaged."""
    step = max(1, len(clip.frames[0]) // (6 * _SCENE_SIZE[0]))
    greens = np.stack([frame[::step, ::step, 1:2] for frame in clip.frames])
    return resize(torch.from_numpy(greens), _SCENE_SIZE)[..., 0]
