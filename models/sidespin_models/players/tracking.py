"""Follows both players through a whole video, one picture at a time, in flat memory.

BlazePose follows each player from picture to picture. The detector is ten times slower, so it looks only
after a cut, when a player is lost, and now and then to check that the right two people are followed.
"""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import Literal, TypeAlias

import numpy as np
import torch

from sidespin_models.encoders.loading import resize
from sidespin_models.players.blazepose import BlazePose, Pose
from sidespin_models.players.detection import PersonDetector
from sidespin_models.players.settings import Tracking

Side: TypeAlias = Literal["left", "right", "near", "far"]

_THUMBNAIL = (72, 128)
_CHANGE = 14
"""Of 255: a thumbnail's pixel that changes by more has seen something move."""
_CUT_SHARE = 0.4
_MOTION_SECONDS = 1.0
_SOON, _SELDOM = 0.3, 2.0
"""The least and the most seconds between two looks of the detector."""
_CANDIDATES = 6


@dataclass(frozen=True)
class Players:
    """The left or near player first, then the right or far one. All zero for one who is not seen."""

    keypoints: np.ndarray
    """`[2, 17, 3]`, as in a pose file: x and y in fractions of the picture, and confidence."""
    boxes: np.ndarray
    """`[2, 4]`: left, top, right and bottom, in fractions of the picture."""
    end_on: bool
    """Whether the camera stands behind one player, rather than beside the table."""

    @property
    def sides(self) -> tuple[Side, Side]:
        return ("near", "far") if self.end_on else ("left", "right")


class PlayerTracker:
    """Holds the networks, which any number of videos share."""

    def __init__(self, settings: Tracking, device: torch.device) -> None:
        self._blazepose = BlazePose(settings.landmarks) if settings.landmarks else None
        self._detector = PersonDetector(settings.detector, settings.detector_size, device)

    def start(self) -> "TrackingSession":
        return TrackingSession(self._detector, self._blazepose)


@dataclass
class _Player:
    box: np.ndarray
    """Where they were last seen, in pixels."""
    pose: Pose | None
    """Their last pose, from which they are looked for again."""
    seen_at: float


class TrackingSession:
    """One video's players. Give it pictures in order, about `Tracking.rate` a second."""

    def __init__(self, detector: PersonDetector, blazepose: BlazePose | None) -> None:
        self._detector, self._blazepose = detector, blazepose
        self._motion = _Motion()
        self._players: list[_Player | None] = [None, None]
        self._end_on: bool | None = None
        self._looked_at, self._pause = -math.inf, _SOON

    def step(self, picture: np.ndarray, time: float) -> Players:
        """The players in the uint8 RGB picture `[height, width, 3]`, which is shown at `time` seconds."""
        if self._motion.is_cut(picture, time):
            self._players, self._end_on, self._pause = [None, None], None, _SOON
        had_both = self._pause > _SOON and all(self._is_recent(each, time, 0.25) for each in self._players)
        self._follow(picture, time)
        if had_both and not all(self._is_recent(each, time, 0.1) for each in self._players):
            self._pause = _SOON
        if time - self._looked_at >= self._pause:
            self._look(picture, time)
        return self._answer(picture, time)

    def _is_recent(self, player: _Player | None, time: float, seconds: float) -> bool:
        return player is not None and (self._blazepose is None or time - player.seen_at <= seconds)

    def _follow(self, picture: np.ndarray, time: float) -> None:
        if self._blazepose is None:
            return
        poses = [
            self._blazepose.follow(picture, player.pose)
            if player and player.pose and time - player.seen_at < 1
            else None
            for player in self._players
        ]
        first, second = poses
        if first and second and _same_person(first, second):
            # One window has slipped to the other player, who hid its own.
            misfits = [pose.misfit(each.box) for pose, each in zip(poses, self._players) if pose and each]  # noqa: B905
            poses[int(np.argmax(misfits))] = None
        for slot, pose in enumerate(poses):
            if pose:
                self._players[slot] = _Player(pose.box, pose, time)

    def _look(self, picture: np.ndarray, time: float) -> None:
        """Choose the players anew among all the people in the picture."""
        [people] = self._detector(picture[None])
        followed = [each for each in self._players if each and each.seen_at == time and each.pose]
        boxes = self._choose(people, picture.shape[1], time)
        chosen = []
        for box in boxes:
            pose = next((each.pose for each in followed if each.pose and each.pose.misfit(box) < 0.6), None)
            if pose is None and self._blazepose:
                pose = self._blazepose.start(picture, box)
            chosen.append(_Player(box[:4], pose, time))
        if len(chosen) == 2:
            self._end_on = _is_end_on(boxes, self._end_on)
            self._players = [*sorted(chosen, key=lambda each: self._order(each.box))]
        elif chosen:
            self._players[self._slot_of(chosen[0].box, picture.shape[1])] = chosen[0]
        elif self._blazepose is None or not followed:
            self._players = [None, None]
        # Without BlazePose, only the detector keeps the boxes on the players.
        longest = _SELDOM if self._blazepose or len(chosen) < 2 else 2 * _SOON
        first_look = self._looked_at < self._motion.cut_at
        self._looked_at, self._pause = time, 1.5 * _SOON if first_look else min(2 * self._pause, longest)

    def _choose(self, people: np.ndarray, width: int, time: float) -> list[np.ndarray]:
        """Players are large, move, and stand apart about the middle. Umpires and spectators sit still."""
        sizes = np.sqrt((people[:, 2:4] - people[:, :2]).prod(axis=1))
        across = (people[:, 0] + people[:, 2]) / width - 1
        moving = np.array([self._motion.within(box) for box in people])
        recent = [each.box for each in self._players if each and self._is_recent(each, time, 1)]
        known = np.array([any(_overlap(box, other) > 0.5 for other in recent) for box in people])
        merit = people[:, 4] ** 2 * sizes * (1 - 0.8 * across**2) * (0.03 + moving) * (1 + 0.3 * known)
        best = np.argsort(-merit)[:_CANDIDATES].tolist()
        pairs = [
            [first, second]
            for first, second in combinations(best, 2)
            if _overlap(people[first], people[second]) < 0.8 and merit[second] > 0.05 * merit[first]
        ]
        pair = max(
            pairs,
            key=lambda pair: merit[pair].prod() * np.exp(-(across[pair].mean() ** 2) / 0.1),
            default=best[:1],
        )
        return list(people[pair])

    def _order(self, box: np.ndarray) -> float:
        return float(-box[3] if self._end_on else box[0] + box[2])

    def _slot_of(self, box: np.ndarray, width: int) -> int:
        """The place of someone who is seen alone."""
        distances = [np.abs(each.box - box).sum() if each else math.inf for each in self._players]
        if min(distances) < math.inf:
            return int(np.argmin(distances))
        return int(not self._end_on and box[0] + box[2] > width)

    def _answer(self, picture: np.ndarray, time: float) -> Players:
        height, width = picture.shape[:2]
        keypoints, boxes = np.zeros((2, 17, 3), np.float32), np.zeros((2, 4), np.float32)
        for slot, player in enumerate(self._players):
            if player and self._is_recent(player, time, 1):
                boxes[slot] = np.clip(player.box / (width, height, width, height), 0, 1)
            if player and player.pose and player.seen_at == time:
                keypoints[slot] = player.pose.keypoints / (width, height, 1)
        return Players(keypoints, boxes, bool(self._end_on))


class _Motion:
    """Where the picture has changed within the last second or so, since the last cut."""

    def __init__(self) -> None:
        self.cut_at = -math.inf
        self._thumbnail: np.ndarray | None = None
        self._changes = np.zeros(_THUMBNAIL, np.float32)
        self._time, self._scale = 0.0, np.ones(4)

    def is_cut(self, picture: np.ndarray, time: float) -> bool:
        """Take in the next picture, and tell whether it starts another shot."""
        height, width = picture.shape[:2]
        step = max(1, height // (3 * _THUMBNAIL[0]))
        thumbnail = (
            resize(torch.from_numpy(picture[::step, ::step].copy()), _THUMBNAIL).numpy().astype(np.int16)
        )
        before, self._thumbnail = self._thumbnail, thumbnail
        changed = (
            np.ones(_THUMBNAIL, bool) if before is None else np.abs(thumbnail - before).max(axis=2) > _CHANGE
        )
        cut = bool(changed.mean() > _CUT_SHARE)
        if cut:
            self.cut_at, self._changes[:] = time, 0
        else:
            weight = min(1, (time - self._time) / max(min(time - self.cut_at, _MOTION_SECONDS), 1e-3))
            self._changes += weight * (changed - self._changes)
        self._time, self._scale = time, np.tile((_THUMBNAIL[1] / width, _THUMBNAIL[0] / height), 2)
        return cut

    def within(self, box: np.ndarray) -> float:
        """The share of a box that moves, from 0 to about 0.2."""
        left, top, right, bottom = (box[:4] * self._scale).astype(int)
        part = self._changes[top : bottom + 1, left : right + 1]
        return min(float(part.sum()) / max(part.size, 1), 0.2)


def _overlap(first: np.ndarray, second: np.ndarray) -> float:
    """The share of the smaller box that lies in the other."""
    shared = (np.minimum(first[2:4], second[2:4]) - np.maximum(first[:2], second[:2])).clip(min=0).prod()
    return float(shared / max(min((box[2:4] - box[:2]).prod() for box in (first, second)), 1))


def _same_person(first: Pose, second: Pose) -> bool:
    gap = np.linalg.norm(first.keypoints[:13, :2] - second.keypoints[:13, :2], axis=1).mean()
    return bool(gap < 0.1 * max(first.window.side, second.window.side))


def _is_end_on(boxes: list[np.ndarray], before: bool | None) -> bool:
    """From the slope between the players. Within a shot, it takes a clear case to change the answer."""
    across, down = np.abs((boxes[0] - boxes[1])[:4].reshape(2, 2).mean(axis=0))
    return bool(down > {None: 0.3, False: 0.6, True: 0.1}[before] * across)
