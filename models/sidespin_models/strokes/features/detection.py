"""Picks the labelled player among the people in a clip, and frames them. Boxes are corners, in pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy
from scipy.ndimage import gaussian_filter1d

# In body heights, with a change of size counted as distance.
_MAX_STEP = 1.5

_Track = dict[int, np.ndarray]
"""One person's box and score, by frame."""


def follow_player(
    people: Sequence[np.ndarray], seen_at: np.ndarray, times: np.ndarray, side: str | None, width: int
) -> np.ndarray | None:
    """The player's box at each of `times`, from the `[people, 5]` seen in a few frames. None if nobody was.

    With a `side`, it is the one on that side of the two most prominent people. Otherwise it is the most
    prominent, and the middle of the picture counts for more than its edges.
    """
    tracks = _link(people)
    if not tracks:
        return None
    sightings = [np.stack(list(track.values())) for track in tracks]
    prominence = np.array([(boxes[:, 4] * (boxes[:, 3] - boxes[:, 1])).sum() for boxes in sightings])
    across = np.array([(boxes[:, 0] + boxes[:, 2]).mean() / width - 1 for boxes in sightings])
    central = prominence * (1 - across**2 / 2)
    if side is None:
        player = np.argmax(central)
    elif side in ("near", "far"):
        pair = np.argsort(-central)[:2]
        feet = [sightings[each][:, 3].mean() for each in pair]
        player = pair[np.argmax(feet) if side == "near" else np.argmin(feet)]
    else:
        pair = np.argsort(-prominence)[:2]
        player = pair[np.argmin(across[pair]) if side == "left" else np.argmax(across[pair])]
    found_at = seen_at[list(tracks[player])]
    return np.stack([np.interp(times, found_at, edge) for edge in sightings[player].T[:4]], axis=1)


def _link(people: Sequence[np.ndarray]) -> list[_Track]:
    """Match each frame's people to where the known ones were last seen."""
    tracks: list[_Track] = []
    for frame, boxes in enumerate(people):
        last = np.array([track[max(track)] for track in tracks]).reshape(-1, 5)
        steps = _steps(last[:, None], boxes)
        pairs = zip(*scipy.optimize.linear_sum_assignment(np.minimum(steps, _MAX_STEP)), strict=True)
        known = {person: tracks[track] for track, person in pairs if steps[track, person] < _MAX_STEP}
        for person, box in enumerate(boxes):
            if person in known:
                known[person][frame] = box
            else:
                tracks.append({frame: box})
    return tracks


def _steps(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    heights = [boxes[..., 3] - boxes[..., 1] + 1 for boxes in (before, after)]
    shift = (after - before)[..., :2] + (after - before)[..., 2:4]
    return np.linalg.norm(shift / 2, axis=-1) / np.maximum(*heights) + np.abs(np.log(heights[0] / heights[1]))


def sides_of(pose: np.ndarray, width: int, height: int) -> tuple[str, str]:
    """Where in the picture a pose in pixels stands. The near player's feet are in its lower part."""
    feet = pose[..., 1].max(axis=1).mean()
    return "right" if pose[..., 0].mean() > width / 2 else "left", "near" if feet > 0.6 * height else "far"


def holds(boxes: np.ndarray, pose: np.ndarray) -> bool:
    """Whether the boxes and the pose are of one person."""
    middles = np.median(pose, axis=1)
    return bool(((boxes[:, :2] <= middles) & (middles <= boxes[:, 2:])).all(axis=1).mean() > 0.5)


@dataclass(frozen=True)
class Framing:
    """A square of one size that glides with the player, so that what moves in it is the stroke."""

    centres: np.ndarray
    """`[frames, 2]`."""
    side: int

    @classmethod
    def around(cls, boxes: np.ndarray, longest: int) -> Self:
        """With room for an outstretched racket, more above than below."""
        size = np.median((boxes[:, 2:] - boxes[:, :2]).max(axis=1))
        centres = gaussian_filter1d((boxes[:, :2] + boxes[:, 2:]) / 2, len(boxes) / 8, axis=0, mode="nearest")
        return cls(centres - (0, 0.07 * size), int(np.clip(1.28 * size, 8, 2 * longest)))

    @classmethod
    def whole(cls, frames: int, height: int, width: int) -> Self:
        return cls(np.tile((width / 2, height / 2), (frames, 1)), max(height, width))
