"""Turns clips into stored features.

On a CPU each core decodes and encodes clips of its own. On a GPU, and for a lone clip, threads only decode,
and the caller's thread runs the networks.

| Feature | Shape | Holds |
|---|---|---|
| `body` | uint8 `[frames, size, size, 3]` | the player |
| `appearance` | float16 `[frames', 2, 2, width]` | see `RegionEncoder` |
| `scene` | uint8 `[frames, 18, 32]` | the whole picture in grey, by which near-duplicates are found |
| `seconds`, `nobody_found` | `[1]` | |

Where there are keypoints, also:

| `pose` | float32 `[frames, 17, 2]` | in picture heights |
| `hands` | uint8 `[frames, size, 2 * size, 3]` | the left hand, and beside it the right |
| `arms` | float16 `[frames', 2, 3, width]` | see `RegionEncoder` |
"""

import math
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sidespin_models.encoders.cores import Cores
from sidespin_models.encoders.loading import (
    Normalize,
    crop,
    load_transformer,
    model_config,
    model_type,
    preprocessing,
    resize,
)
from sidespin_models.encoders.precision import frozen_network
from sidespin_models.encoders.weights import weights_folder
from sidespin_models.errors import InfrastructureError, InputError
from sidespin_models.interface import Extracted, ExtractionFailure, Features, Recording
from sidespin_models.media.interleaving import interleave
from sidespin_models.players.blazepose import BlazePose
from sidespin_models.players.detection import PersonDetector, boxes_around
from sidespin_models.players.motion import Motion
from sidespin_models.players.tracking import Side
from sidespin_models.recipe import Pretrained
from sidespin_models.strokes.features import skeleton
from sidespin_models.strokes.features.clips import DecodedClip, clip_of, read_clips, spread
from sidespin_models.strokes.features.detection import (
    Framing,
    follow_player,
    holds,
    sides_of,
)
from sidespin_models.strokes.features.skeleton import PoseEstimator
from sidespin_models.strokes.prediction import JudgedPlayer
from sidespin_models.strokes.settings import StrokeFeatures

_NOBODY_FOUND = "No player was found, so the whole picture was used."
_SCENE_SIZE = (18, 32)
_ROUGH_LOOK = 5 / 6
"""Of the detector's size. BlazePose needs only a rough box to start from."""
_GPU_READERS = 12
_MIN_CLIPS_PER_GPU_READER = 4

Network = TypeVar("Network")


class StrokeExtractor:
    """The detector and the pose estimator are loaded when a clip first needs them."""

    def __init__(self, settings: StrokeFeatures, device: torch.device) -> None:
        self._settings = settings
        self._device = device
        self._encoder = RegionEncoder(settings.encoder, settings.encoder_size, device)
        self._networks: dict[object, Any] = {}
        self._loading = threading.Lock()
        # Concurrent calls take turns at the networks, so that one clip is on the device.
        self._encoding = threading.Lock()

    @property
    def _detector(self) -> PersonDetector | None:
        weights, size = self._settings.detector, self._settings.detector_size
        return self._loaded(PersonDetector, weights, size, self._device) if weights else None

    @property
    def _estimator(self) -> PoseEstimator | None:
        return self._loaded(PoseEstimator, self._settings.pose, self._device) if self._settings.pose else None

    @property
    def _blazepose(self) -> BlazePose | None:
        file = None if self._settings.pose else self._settings.landmarks
        return self._loaded(BlazePose, file) if file else None

    def _loaded(self, load: Callable[..., Network], *arguments: object) -> Network:
        with self._loading:
            if load not in self._networks:
                self._networks[load] = load(*arguments)
            return self._networks[load]

    def extract(self, recordings: Iterable[Recording]) -> Iterator[Extracted | ExtractionFailure]:
        """Results come in the order they finish. A file must stay in place until its last one."""
        gpu, cores = self._device.type == "cuda", Cores(self._device)
        threads = min(_GPU_READERS, os.cpu_count() or 1) if gpu else cores.lanes
        least = _MIN_CLIPS_PER_GPU_READER if gpu else 1
        parts = (part for recording in recordings for part in _in_parts(recording, threads, least))
        first = list(islice(parts, cores.lanes))

        def read(part: Recording) -> Generator[DecodedClip | Extracted | ExtractionFailure]:
            if len(first) == 1:
                yield from read_clips(part, self._settings)
                return
            with closing(read_clips(part, self._settings, cores.take_share(len(first)))) as clips:
                for clip in clips:
                    yield self._extract_clip(clip) if isinstance(clip, DecodedClip) else clip

        readers = map(read, chain(first, parts))
        with closing(interleave(readers, threads, ahead=min(threads, 4))) as arrivals:
            try:
                for arrival in arrivals:
                    yield self._extract_in_turn(arrival) if isinstance(arrival, DecodedClip) else arrival
            except torch.OutOfMemoryError as error:
                raise InfrastructureError(
                    "The GPU has too little free memory for one clip. End other work on it, or lower "
                    "features.frames and features.detector_frames."
                ) from error

    def from_frames(
        self,
        key: str,
        pictures: Sequence[np.ndarray],
        times: np.ndarray,
        keypoints: np.ndarray,
        side: Side | None,
    ) -> Extracted:
        """A stroke whose pictures are decoded already, and whose player has been followed.

        `times` are in seconds, and `keypoints` is `[pictures, 17, 3]` as in a pose file. The detector runs
        only if most of those are zero.
        """
        clip = clip_of(key, side, pictures, times, keypoints, self._settings.frames)
        return self._extract_in_turn(clip, followed=True)

    def _extract_in_turn(self, clip: DecodedClip, followed: bool = False) -> Extracted:
        with self._encoding:
            return self._extract_clip(clip, followed)

    def _extract_clip(self, clip: DecodedClip, followed: bool = False) -> Extracted:
        # The halves of the picture say less about a side than the tracker, which sees both players.
        trusted = followed and clip.pose is not None
        boxes, pose = self.locate(replace(clip, side=None) if trusted else clip)
        features = self._features(clip, boxes, pose)
        warning = _NOBODY_FOUND if features["nobody_found"].item() else None
        return Extracted(clip.key, features, _judged_player(clip, boxes), warning)

    def locate(self, clip: DecodedClip) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The player's boxes `[frames, 4]` and pose `[frames, 17, 2]` in pixels, where there are any."""
        height, width = clip.frames[0].shape[:2]
        pose = None if clip.pose is None else clip.pose * (width, height)
        if pose is None and (pose := self._follow_from_middle(clip)) is not None:
            return boxes_around(pose), pose
        # A pose file follows one person, who may be the labelled player's opponent.
        other_half = pose is not None and clip.side not in (None, *sides_of(pose, width, height))
        if pose is None or other_half:
            boxes = self._detect(clip)
            if boxes is not None and (pose is None or not holds(boxes, pose)):
                pose = self._estimate(clip, boxes)
            if pose is None:
                return boxes, None
        return boxes_around(pose), pose

    def _follow_from_middle(self, clip: DecodedClip) -> np.ndarray | None:
        """BlazePose follows a person by itself, so one look of the detector is usually enough."""
        if clip.pose_file_decides or self._blazepose is None or self._detector is None:
            return None
        middle, motion = len(clip.frames) // 2, Motion()
        for index in range(middle - 2, middle + 1):
            motion.add(clip.frames[index], clip.times[index])
        [people] = self._detector(clip.frames[middle][None], _ROUGH_LOOK)
        people[:, 4] *= np.sqrt(motion.liveliness(people))
        height, width = clip.frames[0].shape[:2]
        boxes = follow_player([people], clip.times[[middle]], clip.times, clip.side, width)
        if boxes is None:
            return None
        # The player may be hidden at this moment, and only the opponent in view.
        if clip.side not in (None, *sides_of(boxes.reshape(-1, 2, 2), width, height)):
            return None
        return self._estimate(clip, boxes)

    def _detect(self, clip: DecodedClip) -> np.ndarray | None:
        width = clip.frames[0].shape[1]
        if self._detector is None:
            return None
        some = np.unique(spread(self._settings.detector_frames, len(clip.frames)))
        people = self._detector(np.stack([clip.frames[index] for index in some]))
        return follow_player(people, clip.times[some], clip.times, clip.side, width)

    def _estimate(self, clip: DecodedClip, boxes: np.ndarray) -> np.ndarray | None:
        _, distinct, places = np.unique(clip.numbers, return_index=True, return_inverse=True)
        frames = [clip.frames[index] for index in distinct]
        if self._estimator:
            found = self._estimator(frames, boxes[distinct])
        elif not clip.pose_file_decides and self._blazepose:
            found = self._blazepose.follow_through(frames, boxes[distinct], first=places[len(places) // 2])
        else:
            return None
        return skeleton.resample(found, clip.shown_at[distinct], clip.times)

    def _features(self, clip: DecodedClip, boxes: np.ndarray | None, pose: np.ndarray | None) -> Features:
        settings, (height, width) = self._settings, clip.frames[0].shape[:2]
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


def _judged_player(clip: DecodedClip, boxes: np.ndarray | None) -> JudgedPlayer:
    if boxes is None:
        return JudgedPlayer(side=None, box=None)
    height, width = clip.frames[0].shape[:2]
    left, top, right, bottom = (
        (boxes[len(boxes) // 2] / (width, height, width, height)).clip(0, 1).round(3).tolist()
    )
    half = "left" if left + right < 1 else "right"
    return JudgedPlayer(side=clip.side or half, box=(left, top, right, bottom))


def _in_parts(recording: Recording, most: int, least_clips: int = 1) -> Iterator[Recording]:
    """Consecutive stretches of a match, for several threads to decode."""
    cuts = sorted(recording.cuts.items(), key=lambda item: item[1].begin)
    size = max(least_clips, math.ceil(len(cuts) / most))
    for first in range(0, len(cuts), size):
        yield replace(recording, cuts=dict(cuts[first : first + size]))


def _thumbnails(clip: DecodedClip) -> Tensor:
    """Green stands in for grey, and most pixels are skipped before the rest are averaged."""
    step = max(1, len(clip.frames[0]) // (6 * _SCENE_SIZE[0]))
    greens = np.stack([frame[::step, ::step, 1:2] for frame in clip.frames])
    return resize(torch.from_numpy(greens), _SCENE_SIZE)[..., 0]


class RegionEncoder:
    """What a frozen DINOv2 sees of the player, rather than of the court.

    Its class token mostly tells one venue from another. Its patch tokens, pooled over the player, carry over.
    """

    def __init__(self, weights: Pretrained, size: int, device: torch.device) -> None:
        folder = weights_folder(weights)
        if (kind := model_type(folder)) not in ("dinov2", "dinov2_with_registers"):
            raise InputError(f"{weights.name} is a {kind} model. Name a DINOv2 to encode the player.")
        self._tokens = frozen_network(
            "player encoder",
            weights,
            lambda: load_transformer(weights_folder(weights)),
            lambda dinov2, pixels: dinov2(pixels).last_hidden_state,
            device,
            folder=folder,
        )
        patch: int = model_config(folder)["patch_size"]
        self._pixels = Normalize.published(preprocessing(folder)).to(device)
        self._side = size // patch
        self._size = self._side * patch

    @torch.no_grad()
    def __call__(self, crops: Tensor, pose: Tensor | None) -> dict[str, Tensor]:
        """Encode square crops `[frames, size, size, 3]`, with joints from -1 to 1 across the crop.

        Gives `appearance` (the player, the upper body) and, with a pose, `arms` (both arms, each wrist).
        Each is `[frames, 2, regions, width]`: as filmed, then mirrored.
        """
        crops = resize(crops, (self._size, self._size))
        pixels = self._pixels(torch.cat([crops, crops.flip(2)]))
        tokens = self._tokens(pixels.permute(0, 3, 1, 2))[:, -(self._side**2) :]
        patches = tokens.unflatten(1, (self._side, self._side)).unflatten(0, (2, -1))
        regions = {"appearance": torch.stack([_player(view) for view in patches], dim=1)}
        if pose is not None:
            views = _arms(patches[0], pose), _arms(patches[1], skeleton.mirrored(pose))
            regions["arms"] = torch.stack(views, dim=1)
        return regions


def _player(patches: Tensor) -> Tensor:
    """`[frames, side, side, width]` to `[frames, 2, width]`.

    A patch belongs to the player if it is more like the crop's middle than like its left and right edges.
    """
    directions = functional.normalize(patches, dim=-1)
    middle = torch.einsum("yx,tyxc->c", _spot(patches, 0.03, 0.05, 0.15), directions) / len(patches)
    edges = directions[:, :, [0, -1]].flatten(1, 2)
    like_edges = torch.einsum("tyxc,tec->tyxe", directions, edges).topk(3).values.mean(dim=-1)
    player = torch.sigmoid(10 * (directions @ middle - like_edges + 0.15)) * _spot(patches, 0, 0.3, 0.4)
    player = player / player.sum(dim=(1, 2), keepdim=True)
    upper_body = _spot(patches, -0.1, 0.15, 0.13).expand_as(player)
    return torch.einsum("tryx,tyxc->trc", torch.stack([player, upper_body], dim=1), patches)


def _spot(patches: Tensor, below_middle: float, across: float, down: float) -> Tensor:
    """Gaussian weights `[side, side]` that sum to 1. Distances are in crop sides."""
    side = patches.shape[1]
    places = (torch.arange(side, device=patches.device) + 0.5) / side - 0.5
    distances = (places / across) ** 2 + ((places[:, None] - below_middle) / down) ** 2
    return (-distances / 2).flatten().softmax(dim=0).view(side, side)


def _arms(patches: Tensor, pose: Tensor) -> Tensor:
    """The patches under the joints, `[frames, 3, width]`. The wrists' show the racket and the grip."""
    joints = pose[:, None, skeleton.ARMS]
    under = functional.grid_sample(patches.movedim(3, 1), joints, padding_mode="border", align_corners=False)
    under = under[:, :, 0].mT
    return torch.cat([under.mean(dim=1, keepdim=True), under[:, -2:]], dim=1)
