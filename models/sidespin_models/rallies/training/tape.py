"""Reads short training windows from the labelled videos.

The videos are laid end to end on one tape, and a window may begin anywhere on it. So where a window ends says
nothing about where a rally does, and the network cannot learn that clips stop soon after their last stroke.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sidespin_models.interface import Example, Features
from sidespin_models.rallies.features.extraction import RATE, keypoints_between
from sidespin_models.rallies.networks.peaks import bumps
from sidespin_models.rallies.networks.temporal import INPUTS
from sidespin_models.rallies.sample import LabelledStroke
from sidespin_models.training.dataset import FeatureDataset

WINDOW = 96
_MARGIN = 16
"""Each video runs on backwards for this many steps past its ends, which are not scored."""
_LONGEST_EXCHANGE = 2.0 * RATE
"""Strokes that follow each other within this many steps are taken to be by different players."""


@dataclass(frozen=True)
class LabelledSteps:
    """One video's strokes."""

    steps: np.ndarray
    players: np.ndarray
    """1 for the second player and -1 for the first, as far as `known`; otherwise only their turns."""
    known: np.ndarray
    rallies: np.ndarray


class Tape:
    def __init__(self, examples: Sequence[Example]) -> None:
        self._videos = FeatureDataset([example.features for example in examples], lambda features: features)
        self._strokes, lengths, self.tracked = [], [], False
        for example, features in zip(examples, self._videos, strict=True):
            self._strokes.append(labelled_steps(example.targets.strokes, features))
            lengths.append(len(features["keypoints"]) + 2 * _MARGIN)
            self.tracked |= bool(features["keypoints"].any())
        self._starts = np.cumsum([0, *lengths])

    def __len__(self) -> int:
        """How many windows cover it."""
        return -(-int(self._starts[-1]) // WINDOW)

    def read(self, tempo: float, rng: np.random.Generator) -> Features:
        """A window from a random place, played at this tempo: the network's inputs, `[WINDOW, ...]`.

        Each step also has `target`, the bump of the nearest stroke; that stroke's `player`, `known` and
        `rally`; and `scored`, which is 0 where the truth is not known.
        """
        places = (rng.uniform(0, self._starts[-1]) + tempo * np.arange(WINDOW)) % self._starts[-1]
        videos = np.searchsorted(self._starts[:-1], places, side="right") - 1
        runs = np.split(np.arange(WINDOW), np.flatnonzero(np.diff(videos)) + 1)
        parts = [self._part(int(videos[run[0]]), places[run]) for run in runs]
        window = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        changes = np.diff([window["rally"], videos], prepend=-1).any(axis=0)
        window["rally"] = changes.cumsum()
        window["motion"] *= np.array([abs(tempo), tempo, tempo], np.float32)[:, None, None]
        window["ball"] *= min(1, abs(tempo) * 2)
        return window

    def _part(self, video: int, places: np.ndarray) -> Features:
        features, strokes = self._videos[video], self._strokes[video]
        steps, last = places - self._starts[video] - _MARGIN, len(features["keypoints"]) - 1
        inside = (last - np.abs(last - np.abs(steps))).clip(0, last)
        part = {name: features[name][inside.round().astype(int)].astype(np.float32) for name in INPUTS}
        before, after = features["keypoints"][np.array([np.floor(inside), np.ceil(inside)], int)]
        share = (inside % 1).astype(np.float32)[:, None, None, None]
        part["keypoints"] = keypoints_between(before.astype(np.float32), after.astype(np.float32), share)
        nearest = np.searchsorted((strokes.steps[1:] + strokes.steps[:-1]) / 2, steps)
        scored = (steps > -0.5) & (steps < last + 0.5)
        return part | {
            "target": bumps(steps - strokes.steps[nearest]) * scored,
            "scored": scored.astype(float),
            "player": strokes.players[nearest],
            "known": strokes.known[nearest],
            "rally": strokes.rallies[nearest],
        }


def labelled_steps(labelled: Sequence[LabelledStroke], features: Features) -> LabelledSteps:
    """Players take turns, so one stroke's side tells those of the strokes that follow and precede it."""
    if not labelled:
        return LabelledSteps(np.array([-1e6]), np.ones(1), np.zeros(1), np.zeros(1))
    labelled = sorted(labelled, key=lambda stroke: stroke.time)
    steps = (np.array([stroke.time for stroke in labelled]) - features["span"][0]) * RATE
    rallies = np.cumsum(np.diff(steps, prepend=steps[0]) > _LONGEST_EXCHANGE)
    given = np.array([_player(stroke, features, step) for stroke, step in zip(labelled, steps, strict=True)])
    turns = (-1.0) ** np.arange(len(steps))
    votes = np.sign(np.bincount(rallies, given * turns))[rallies]
    players = np.where(given != 0, given, np.where(votes != 0, votes * turns, turns))
    return LabelledSteps(steps, players, ((given != 0) | (votes != 0)).astype(float), rallies)


def _player(stroke: LabelledStroke, features: Features, step: float) -> int:
    """-1 for the first player, 1 for the second, and 0 if the side does not tell."""
    if stroke.side is None:
        return 0
    step = int(np.clip(round(step), 0, len(features["keypoints"]) - 1))
    end_on, second = stroke.side in ("near", "far"), 1 if stroke.side in ("right", "far") else -1
    if end_on == bool(features["end_on"][step]):
        return second
    # Seen from a corner, the sheet may call a player left whom the tracker calls near.
    players = features["keypoints"][step].astype(np.float32)
    if not players.any(axis=(1, 2)).all():
        return 0
    across, down = np.diff(players[..., :2].max(axis=1), axis=0)[0]
    return second * int(np.sign(-down if end_on else across))
