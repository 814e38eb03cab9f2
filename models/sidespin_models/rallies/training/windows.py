"""Draws short training windows from the labelled videos, and makes up the dead time that they lack.

The videos are laid end to end on one tape, and a window may begin anywhere on it. So where a window ends says
nothing about where a rally does, and the network cannot learn that clips stop soon after their last stroke.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from sidespin_models.interface import Example, Features
from sidespin_models.rallies.features.extraction import RATE, keypoints_between
from sidespin_models.rallies.features.motion import GRID
from sidespin_models.rallies.networks.peaks import bumps
from sidespin_models.rallies.networks.temporal import INPUTS
from sidespin_models.rallies.sample import LabelledStroke
from sidespin_models.training.dataset import FeatureDataset

WINDOW = 96
_MARGIN = 16
"""Each video runs on backwards for this many steps past its ends, which are not scored."""
_LONGEST_EXCHANGE = 2.0 * RATE
"""Strokes that follow each other within this many steps are taken to be by different players."""

_TEMPO = 0.7, 1.25
_DEAD_SHARE, _CUT_SHARE = 0.25, 0.2
_MISSING = {"sound": 0.3, "motion": 0.2, "ball": 0.25}
_LOST_PLAYER_SHARE, _HIDDEN_ARMS_SHARE = 0.3, 0.2
_END_ON_SHARE, _PANNING_SHARE = 0.25, 0.3
_JITTER = 0.002
"""The most that keypoints tremble, in picture heights."""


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
        self._strokes, lengths, self._tracked = [], [], False
        for example, features in zip(examples, self._videos, strict=True):
            self._strokes.append(labelled_steps(example.targets.strokes, features))
            lengths.append(len(features["keypoints"]) + 2 * _MARGIN)
            self._tracked |= bool(features["keypoints"].any())
        self._starts = np.cumsum([0, *lengths])

    def __len__(self) -> int:
        """How many windows cover it."""
        return -(-int(self._starts[-1]) // WINDOW)

    def window(self, rng: np.random.Generator) -> Features:
        """The network's inputs, `[WINDOW, ...]`, and for each step:

        `target`, the bump of the nearest stroke, with that stroke's `player`, `known` and `rally`;
        and `scored`, which is 0 where the truth is not known.
        """
        window = self._dead_time(rng) if rng.random() < _DEAD_SHARE else self._play(rng)
        if rng.random() < _CUT_SHARE:
            other = self._dead_time(rng) if rng.random() < 0.5 else self._play(rng)
            other["rally"] += window["rally"].max() + 1
            cut = rng.integers(WINDOW)
            first, second = (window, other) if rng.random() < 0.5 else (other, window)
            window = {name: np.concatenate([first[name][:cut], second[name][cut:]]) for name in window}
        return window

    def _play(self, rng: np.random.Generator) -> Features:
        window = self._read(rng.uniform(*_TEMPO), rng)
        _vary(window, rng)
        return window

    def _dead_time(self, rng: np.random.Generator) -> Features:
        """Real movement and sound, changed so that they are no play."""
        make = [self._frozen, self._slow, self._empty, self._shadow_play, self._other_sport, self._backwards]
        window = make[rng.integers(len(make))](rng)
        # The next table is heard, and music has a beat.
        window["sound"] = self._read(rng.choice([-1, 1]), rng)["sound"]
        _vary(window, rng)
        window["target"][:], window["scored"][:] = 0, 1
        return window

    def _frozen(self, rng: np.random.Generator) -> Features:
        return self._read(0, rng)

    def _slow(self, rng: np.random.Generator) -> Features:
        """A replay, or people at a walking pace."""
        return self._read(rng.uniform(0.1, 0.3), rng)

    def _backwards(self, rng: np.random.Generator) -> Features:
        return self._read(-rng.uniform(0.4, 1), rng)

    def _empty(self, rng: np.random.Generator) -> Features:
        """Nobody is found. Where nobody ever is, that is no sign, so the picture stands still as well."""
        window = self._read(1, rng)
        window["keypoints"][:] = 0
        window["motion"] *= self._tracked
        window["ball"] = rng.permuted(window["ball"], axis=0)
        return window

    def _shadow_play(self, rng: np.random.Generator) -> Features:
        """One player swings at no ball, while the other strolls."""
        window, swinging, player = self._slow(rng), self._read(1, rng), rng.integers(2)
        if window["keypoints"][:, 1 - player].any():
            for name in ("keypoints", "motion"):
                window[name][:, player] = swinging[name][:, player]
        return window

    def _other_sport(self, rng: np.random.Generator) -> Features:
        """People who have nothing to do with each other move briskly, and the camera follows them."""
        window = self._backwards(rng)
        for player in range(2):
            other = self._read(rng.choice([-1, 1]) * rng.uniform(0.3, 1.6), rng)
            window["keypoints"][:, player] = other["keypoints"][:, rng.integers(2)] * (rng.random() < 0.8)
            window["motion"][:, player] = rng.permuted(other["motion"][:, player], axis=-2)
        _pan(window, 0.06, rng)
        window["ball"] = rng.permuted(window["ball"], axis=0)
        return window

    def _read(self, tempo: float, rng: np.random.Generator) -> Features:
        """A window from a random place, played at this tempo."""
        places = (rng.uniform(0, self._starts[-1]) + tempo * np.arange(WINDOW)) % self._starts[-1]
        videos = np.searchsorted(self._starts[:-1], places, side="right") - 1
        runs = np.split(np.arange(WINDOW), np.flatnonzero(np.diff(videos)) + 1)
        parts = [self._part(int(videos[run[0]]), places[run]) for run in runs]
        window = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        window["rally"] = np.cumsum(
            np.diff(window["rally"], prepend=-1) + 1j * np.diff(videos, prepend=-1) != 0
        )
        window["motion"] *= np.array([abs(tempo), tempo, tempo], np.float32)[:, None, None]
        window["ball"] *= min(1, abs(tempo) * 2)
        return window

    def _part(self, video: int, places: np.ndarray) -> Features:
        features, strokes = self._videos[video], self._strokes[video]
        steps, last = places - self._starts[video] - _MARGIN, len(features["keypoints"]) - 1
        inside = (last - np.abs(last - np.abs(steps))).clip(0, last)
        part = {name: features[name][inside.round().astype(int)].astype(np.float32) for name in INPUTS}
        before, after = (
            features["keypoints"][end(inside).astype(int)].astype(np.float32) for end in (np.floor, np.ceil)
        )
        part["keypoints"] = keypoints_between(
            before, after, (inside % 1).astype(np.float32)[:, None, None, None]
        )
        nearest = np.searchsorted((strokes.steps[1:] + strokes.steps[:-1]) / 2, steps)
        scored = (steps > -0.5) & (steps < last + 0.5)
        return part | {
            "target": bumps(steps - strokes.steps[nearest]) * scored,
            "scored": scored.astype(float),
            "player": strokes.players[nearest],
            "known": strokes.known[nearest],
            "rally": strokes.rallies[nearest],
        }


def _vary(window: Features, rng: np.random.Generator) -> None:
    """Another camera, tracker and microphone, any of which may fail."""
    tracked = window["keypoints"].any()
    _vary_keypoints(window["keypoints"], rng)
    if rng.random() < _PANNING_SHARE:
        _pan(window, 0.03, rng)
    window["motion"] *= np.exp(rng.normal(0, 0.3))
    glints = rng.random(window["ball"].shape, np.float32) ** 30 * rng.random()
    window["ball"] = np.maximum(window["ball"] * np.exp(rng.normal(0, 0.4)), glints)
    # Broadcasts are out of step with their sound by a frame or two.
    window["sound"] = np.roll(window["sound"], rng.choice([-1, 0, 0, 1]), axis=0) * rng.uniform(0.7, 1.3)
    for name, share in _MISSING.items():
        if rng.random() < share and (tracked or name == "sound"):
            window[name][:] = 0


def _vary_keypoints(keypoints: np.ndarray, rng: np.random.Generator) -> None:
    joints, seen = keypoints[..., :2], keypoints[..., 2] > 0
    if seen.any(axis=(0, 2)).all():
        means = (joints * seen[..., None]).sum(axis=0) / seen.sum(axis=0).clip(min=1)[..., None]
        if rng.random() < _HIDDEN_ARMS_SHARE:
            player = rng.integers(2)
            joints[:, player] += rng.uniform(0.5, 1) * (means[player] - joints[:, player])
        if rng.random() < _END_ON_SHARE:
            ahead = rng.uniform((-0.15, 0.15), (0.15, 0.35)) * rng.choice([-1, 1])
            joints[:, 1] += (means[0] - means[1]).mean(axis=0) + ahead
    distortion = np.eye(2) + rng.normal(0, [[0.15, 0.1], [0.1, 0.1]])
    jitter = rng.standard_normal(joints.shape, np.float32) * rng.uniform(0, _JITTER)
    joints[:] = joints @ distortion.astype(np.float32) + jitter
    if rng.random() < _LOST_PLAYER_SHARE:
        first = rng.integers(-WINDOW // 2, WINDOW)
        keypoints[max(first, 0) : max(0, first + rng.integers(WINDOW)), rng.integers(2)] = 0


def _pan(window: Features, most: float, rng: np.random.Generator) -> None:
    """The camera moves, so that everything in the picture does. `most` is in picture heights a step."""
    strength = rng.random()
    pan = gaussian_filter1d(rng.normal(0, strength * most, (WINDOW, 2)), 8, axis=0) * (1, 0.4)
    window["keypoints"][..., :2] += pan.cumsum(axis=0)[:, None, None]
    texture = rng.random((2, GRID, GRID)) ** 2
    window["motion"][:, :, 0] += 30 * np.abs(pan[:, :1, None, None]) * texture
    window["motion"][:, :, 1:] += 60 * pan[:, None, :, None, None] * texture[:, None]
    window["ball"] = np.maximum(window["ball"], 0.5 * strength * rng.random(window["ball"].shape))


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
