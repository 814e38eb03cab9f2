"""Follows both players through a whole video, one picture at a time, in flat memory.

BlazePose follows each player from picture to picture. The detector is twenty times slower, so it looks only
after a cut, when a player is lost, and now and then to check that the right two people are followed.
"""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import Literal, TypeAlias

import numpy as np
import torch

from sidespin_models.players.blazepose import BlazePose, Pose
from sidespin_models.players.detection import PersonDetector
from sidespin_models.players.motion import STILL, Motion
from sidespin_models.players.settings import Tracking

Side: TypeAlias = Literal["left", "right", "near", "far"]

_SOON, _SELDOM = 0.3, 2.0
"""The least and the most seconds between two looks of the detector."""
_BLINK, _PATIENCE = 0.1, 1.0
"""Seconds without a player after which the detector is called, and after which their place is forgotten."""
_SAME_MISFIT = 0.6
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


@dataclass(frozen=True)
class _Sighting:
    """Where and when a player was last seen. The detector's has no pose if BlazePose found none there."""

    box: np.ndarray
    pose: Pose | None
    time: float


class TrackingSession:
    """One video's players. Give it pictures in order, about `Tracking.rate` a second."""

    def __init__(self, detector: PersonDetector, blazepose: BlazePose | None) -> None:
        self._detector, self._blazepose = detector, blazepose
        self._motion = Motion()
        self._players: list[_Sighting | None] = [None, None]
        self._end_on: bool | None = None
        self._looked_at, self._pause = -math.inf, _SOON

    def step(self, picture: np.ndarray, time: float) -> Players:
        """The players in the uint8 RGB picture `[height, width, 3]`, which is shown at `time` seconds."""
        is_cut = self._motion.add(picture, time)
        had_both = all(self._players)
        self._players = [each if each and time - each.time < _PATIENCE else None for each in self._players]
        if self._blazepose:
            self._follow(self._blazepose, picture, time)
        lost = (
            self._blazepose
            and had_both
            and not all(each and time - each.time < _BLINK for each in self._players)
        )
        if is_cut:
            # What looked like a cut may be a flash, so whoever BlazePose still finds is kept until the look.
            self._players = [each if each and each.time == time else None for each in self._players]
        if is_cut or lost:
            self._pause = _SOON
        if time - self._looked_at >= self._pause:
            self._look(picture, time)
        return self._answer(picture, time)

    def _follow(self, blazepose: BlazePose, picture: np.ndarray, time: float) -> None:
        found: dict[int, tuple[Pose, float]] = {}
        for slot, player in enumerate(self._players):
            if player is None:
                continue
            pose = (
                blazepose.follow(picture, player.pose)
                if player.pose
                else blazepose.start(picture, player.box)
            )
            if pose:
                found[slot] = pose, pose.misfit(player.box)
        if len(found) == 2 and _same_person(found[0][0], found[1][0]):
            # One player hides the other, whose window has slipped across.
            del found[max(found, key=lambda slot: found[slot][1])]
        for slot, (pose, _) in found.items():
            self._players[slot] = _Sighting(pose.box, pose, time)

    def _look(self, picture: np.ndarray, time: float) -> None:
        """Choose the players anew among all the people in the picture."""
        [people] = self._detector(picture[None])
        height, width = picture.shape[:2]
        known = np.array([each.box for each in self._players if each])
        boxes = choose_players(people, self._motion.liveliness(people), known, (width, height))
        chosen = [_Sighting(box, self._pose_in(box, picture, time), time) for box in boxes]
        new_shot = self._looked_at < self._motion.cut_at
        if new_shot or (len(known) == 2 and not _among(boxes, known).all()):
            self._end_on = None
        if len(chosen) == 2:
            self._end_on = _is_end_on(boxes, self._end_on)
            self._players = [*sorted(chosen, key=lambda each: self._order(each.box))]
        else:
            # Within a shot, one whom the detector misses is more likely half hidden than gone.
            kept: list[_Sighting | None] = [None, None] if new_shot else self._players
            for player in chosen:
                kept[self._slot_of(player.box, width)] = player
            self._players = kept
        # Someone who keeps still may be the umpire. Without BlazePose, only the detector moves the boxes.
        doubtful = len(people) > 2 and self._motion.liveliness(boxes).min() < 2 * STILL
        longest = 2 * _SOON if doubtful or (len(chosen) == 2 and self._blazepose is None) else _SELDOM
        self._looked_at, self._pause = time, 1.5 * _SOON if new_shot else min(2 * self._pause, longest)

    def _pose_in(self, box: np.ndarray, picture: np.ndarray, time: float) -> Pose | None:
        for player in self._players:
            if player and player.pose and player.time == time and player.pose.misfit(box) < _SAME_MISFIT:
                return player.pose
        return self._blazepose.start(picture, box) if self._blazepose else None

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
            if player:
                boxes[slot] = np.clip(player.box / (width, height, width, height), 0, 1)
            if player and player.pose and player.time == time:
                keypoints[slot] = player.pose.keypoints / (width, height, 1)
        return Players(keypoints, boxes, bool(self._end_on))


def choose_players(
    people: np.ndarray, liveliness: np.ndarray, known: np.ndarray, size: tuple[int, int]
) -> np.ndarray:
    """The boxes of at most two of the detector's `[people, 5]`. `known` are those followed so far.

    Players are large, move, and stand on both sides of the middle. Umpires and spectators sit still.
    """
    across, down = ((people[:, :2] + people[:, 2:4]) / size - 1).T
    central = (1 - 0.8 * across**2) * np.exp(-2 * down**2)
    large = np.sqrt((people[:, 2:4] - people[:, :2]).prod(axis=1))
    merit = people[:, 4] ** 4 * large * liveliness * central * (1 + 0.3 * _among(people, known))
    best = np.argsort(-merit)[:_CANDIDATES].tolist()
    # The detector may also box a part of someone, such as the head.
    pairs = [
        [first, second]
        for first, second in combinations(best, 2)
        if _overlap(people[first], people[second]) < 0.8 and merit[second] > 0.03 * merit[first]
    ]

    def pair_merit(pair: list[int]) -> float:
        return float(merit[pair].prod() * np.exp(-6 * across[pair].mean() ** 2))

    return people[max(pairs, key=pair_merit, default=best[:1]), :4]


def _among(boxes: np.ndarray, known: np.ndarray) -> np.ndarray:
    return np.array([any(_overlap(box, other) > 0.5 for other in known) for box in boxes], bool)


def _overlap(first: np.ndarray, second: np.ndarray) -> float:
    """The share of the smaller box that lies in the other."""
    shared = (np.minimum(first[2:4], second[2:4]) - np.maximum(first[:2], second[:2])).clip(min=0).prod()
    return float(shared / max(min((box[2:4] - box[:2]).prod() for box in (first, second)), 1))


def _same_person(first: Pose, second: Pose) -> bool:
    gap = np.linalg.norm(first.keypoints[:13, :2] - second.keypoints[:13, :2], axis=1).mean()
    return bool(gap < 0.1 * max(first.window.side, second.window.side))


def _is_end_on(boxes: np.ndarray, before: bool | None) -> bool:
    """From the slope between the players. Within a shot, it takes a clear case to change the answer.

    People who label a view from a corner mostly say left and right.
    """
    across, down = np.abs((boxes[0] - boxes[1]).reshape(2, 2).mean(axis=0))
    return bool(down > {None: 1.0, False: 1.5, True: 0.6}[before] * across)
