"""BlazePose's landmark network (Bazarevsky et al., 2020) on LiteRT: one person's keypoints, on a CPU.

The network sees a square that is centred on the hips and turned so that the trunk is upright. With the
keypoints it gives the square for the next picture, so a detector is needed only to start.
"""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image
from scipy.special import expit

from sidespin_models.encoders.model_files import model_bytes
from sidespin_models.players.detection import boxes_around
from sidespin_models.players.litert import LiteNetwork
from sidespin_models.recipe import ModelFile

_INPUT = 256
_COCO = [0, 2, 5, 7, 8, 11, 12, 13, 14, 15, 16, 23, 24, 25, 26, 27, 28]
_CENTRE, _RIM = 33, 34
"""The landmarks at the middle of the hips, and above the head on a circle about the whole body."""
_NEIGHBOURS = np.arange(-3, 4)
_MARGIN = 1.25
"""A window is this many times the size of the body, as in MediaPipe."""
_MIN_PRESENCE = 0.5
_TRUNK = [5, 6, 11, 12]


@dataclass(frozen=True)
class Window:
    """A square of the picture, in pixels, turned clockwise by `angle` radians."""

    x: float
    y: float
    side: float
    angle: float = 0.0

    @classmethod
    def for_box(cls, box: np.ndarray, legs_hidden: bool = False) -> Self:
        """Behind a table, a person's box ends at about the hips."""
        left, top, right, bottom = box[:4].tolist()
        down, zoom = (0.9, 2.4) if legs_hidden else (0.5, 1.5)
        return cls((left + right) / 2, top + down * (bottom - top), zoom * max(right - left, bottom - top, 1))


@dataclass(frozen=True)
class Pose:
    keypoints: np.ndarray
    """`[17, 3]`: COCO's joints as x and y in pixels, and how likely each is to be in view."""
    presence: float
    """How likely the window was to hold a person."""
    window: Window
    """Where to look for this person next."""

    @property
    def found(self) -> bool:
        return self.presence >= _MIN_PRESENCE

    @property
    def box(self) -> np.ndarray:
        return boxes_around(self.keypoints[None, :, :2])[0]

    @property
    def trunk(self) -> np.ndarray:
        """The middle of shoulders and hips."""
        return self.keypoints[_TRUNK, :2].mean(axis=0)

    def misfit(self, box: np.ndarray) -> float:
        """How far this pose is from filling a detector's box, in the box's size. Legs may be hidden."""
        gaps = np.abs(self.box - box[:4]) / max(*(box[2:4] - box[:2]), 1)
        if self.box[3] > box[3]:
            gaps[3] = max(gaps[3] - 1, gaps[3] / 8)
        return float(gaps.sum())


class BlazePose:
    def __init__(self, file: ModelFile) -> None:
        # Left out are the segmentation mask, which is a third of the work, and the landmarks in metres.
        self._network = LiteNetwork(model_bytes(file), outputs=(0, 1, 3))

    def __call__(self, picture: np.ndarray, window: Window) -> Pose:
        """The person in a window of the uint8 picture `[height, width, 3]`."""
        cos, sin = math.cos(window.angle), math.sin(window.angle)
        turn = np.array([[cos, -sin], [sin, cos]]) * window.side / _INPUT
        corner = (window.x, window.y) - turn @ (_INPUT / 2, _INPUT / 2)
        landmarks, presence = self._run(_resampled(picture, window, turn, corner))
        points = landmarks[:, :2] @ turn.T + corner
        across, down = (points[_RIM] - points[_CENTRE]).tolist()
        x, y = points[_CENTRE].tolist()
        following = Window(x, y, 2 * _MARGIN * math.hypot(across, down), math.atan2(across, -down))
        keypoints = np.column_stack([points[_COCO], expit(landmarks[_COCO, 3])])
        return Pose(keypoints.astype(np.float32), presence, following)

    def start(self, picture: np.ndarray, box: np.ndarray) -> Pose | None:
        """The person in a detector's box. The first look only serves to aim the second."""
        poses = []
        for legs_hidden in (False, True):
            pose = self(picture, self(picture, Window.for_box(box, legs_hidden)).window)
            if pose.found and pose.misfit(box) < 1.2:
                poses.append(pose)
                if pose.misfit(box) < 0.4:
                    break
        return min(poses, key=lambda pose: pose.misfit(box), default=None)

    def follow(self, picture: np.ndarray, before: Pose) -> Pose | None:
        """The same person a moment later. None if they are lost."""
        last = before.window
        pose = self(picture, last)
        if not pose.found:
            pose = self(picture, Window(last.x, last.y, 1.2 * last.side))
        leap = np.linalg.norm(pose.trunk - before.trunk) / last.side
        if not pose.found or leap > 0.25:
            return None
        # One bad guess at hidden legs must not throw the next window off the person.
        side = float(np.clip(pose.window.side, last.side / 1.1, last.side * 1.1))
        angle = float(np.clip(pose.window.angle, -1, 1))
        return Pose(pose.keypoints, pose.presence, Window(pose.window.x, pose.window.y, side, angle))

    def follow_through(self, pictures: Sequence[np.ndarray], boxes: np.ndarray, first: int) -> np.ndarray:
        """`[pictures, 17, 3]` for the person in one box per picture, all zero where they are lost.

        They are followed from picture `first` forwards and, on another core, backwards.
        """
        keypoints = np.zeros((len(pictures), len(_COCO), 3), np.float32)

        def walk(indices: range, last: Pose | None) -> None:
            for index in indices:
                pose = last and self.follow(pictures[index], last)
                if pose := pose or self.start(pictures[index], last.box if last else boxes[index]):
                    keypoints[index], last = pose.keypoints, pose

        if start := self.start(pictures[first], boxes[first]):
            keypoints[first] = start.keypoints
        with ThreadPoolExecutor(1) as pool:
            backwards = pool.submit(walk, range(first - 1, -1, -1), start)
            walk(range(first + 1, len(pictures)), start)
            backwards.result()
        return keypoints

    def _run(self, pixels: np.ndarray) -> tuple[np.ndarray, float]:
        """`[39, 5]` landmarks (x, y, depth, and the logits of in view and in the input), and presence."""
        landmarks, presence, heatmaps = self._network(np.multiply(pixels[None], 1 / 255, dtype=np.float32))
        return _refined(landmarks.reshape(-1, 5), heatmaps[0]), presence.item()


def _refined(landmarks: np.ndarray, heatmaps: np.ndarray) -> np.ndarray:
    """As MediaPipe does: a landmark moves to the middle of a clear peak near it in `[64, 64, 39]` logits."""
    cell = _INPUT / len(heatmaps)
    x, y = (landmarks[:, axis, None, None] // cell for axis in range(2))
    x, y = (x + _NEIGHBOURS).astype(int), (y + _NEIGHBOURS[:, None]).astype(int)
    inside = (np.minimum(x, y) >= 0) & (np.maximum(x, y) < len(heatmaps))
    weights = inside * expit(heatmaps[y * inside, x * inside, np.arange(len(landmarks))[:, None, None]])
    clear = weights.max(axis=(1, 2)) >= 0.5
    for axis, places in enumerate((x, y)):
        landmarks[clear, axis] = (
            cell * (weights * places)[clear].sum(axis=(1, 2)) / weights[clear].sum(axis=(1, 2))
        )
    return landmarks


def _resampled(picture: np.ndarray, window: Window, turn: np.ndarray, corner: np.ndarray) -> np.ndarray:
    """The window as `[256, 256, 3]`, black outside the picture. Only the part about it is copied."""
    centre, reach = np.array([window.x, window.y]), 0.71 * window.side + 2
    height, width = picture.shape[:2]
    left, top = np.clip(centre - reach, 0, (width - 1, height - 1)).astype(int)
    right, bottom = np.clip(centre + reach, (left + 1, top + 1), (width, height)).astype(int)
    affine = np.column_stack([turn, corner - (left, top)]).ravel().tolist()
    part = Image.fromarray(picture[top:bottom, left:right])
    return np.asarray(
        part.transform((_INPUT,) * 2, Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR)
    )
