"""Varies the training windows, and makes up the dead time that trimmed rallies lack and a real match has."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from sidespin_models.interface import Features
from sidespin_models.rallies.features.motion import GRID
from sidespin_models.rallies.training.tape import WINDOW, Tape

_TEMPO = 0.7, 1.25
_DEAD_SHARE, _CUT_SHARE = 0.25, 0.2
_MISSING = {"sound": 0.3, "motion": 0.2, "ball": 0.25}
_LOST_PLAYER_SHARE, _HIDDEN_ARMS_SHARE = 0.3, 0.2
_END_ON_SHARE, _PANNING_SHARE = 0.25, 0.3
_JITTER = 0.002
"""The most that keypoints tremble, in picture heights."""


def draw_window(tape: Tape, rng: np.random.Generator) -> Features:
    """Play or dead time, or a cut from one to another, in the form of `Tape.read`."""
    window = _dead_time(tape, rng) if rng.random() < _DEAD_SHARE else _play(tape, rng)
    if rng.random() < _CUT_SHARE:
        other = _dead_time(tape, rng) if rng.random() < 0.5 else _play(tape, rng)
        other["rally"] += window["rally"].max() + 1
        cut = rng.integers(WINDOW)
        first, second = (window, other) if rng.random() < 0.5 else (other, window)
        window = {name: np.concatenate([first[name][:cut], second[name][cut:]]) for name in window}
    return window


def _play(tape: Tape, rng: np.random.Generator) -> Features:
    window = tape.read(rng.uniform(*_TEMPO), rng)
    _vary(window, rng)
    return window


def _dead_time(tape: Tape, rng: np.random.Generator) -> Features:
    """Real movement and sound, changed so that they are no play."""
    make = [_frozen, _slow, _empty, _shadow_play, _other_sport, _backwards]
    window = make[rng.integers(len(make))](tape, rng)
    # The next table is heard, and music has a beat.
    window["sound"] = tape.read(rng.choice([-1, 1]), rng)["sound"]
    _vary(window, rng)
    window["target"][:], window["scored"][:] = 0, 1
    return window


def _frozen(tape: Tape, rng: np.random.Generator) -> Features:
    return tape.read(0, rng)


def _slow(tape: Tape, rng: np.random.Generator) -> Features:
    """A replay, or people at a walking pace."""
    return tape.read(rng.uniform(0.1, 0.3), rng)


def _backwards(tape: Tape, rng: np.random.Generator) -> Features:
    return tape.read(-rng.uniform(0.4, 1), rng)


def _empty(tape: Tape, rng: np.random.Generator) -> Features:
    """Nobody is found. Where nobody ever is, that is no sign, so the picture stands still as well."""
    window = tape.read(1, rng)
    window["keypoints"][:] = 0
    window["motion"] *= tape.tracked
    window["ball"] = rng.permuted(window["ball"], axis=0)
    return window


def _shadow_play(tape: Tape, rng: np.random.Generator) -> Features:
    """One player swings at no ball, while the other strolls."""
    window, swinging, player = _slow(tape, rng), tape.read(1, rng), rng.integers(2)
    if window["keypoints"][:, 1 - player].any():
        for name in ("keypoints", "motion"):
            window[name][:, player] = swinging[name][:, player]
    return window


def _other_sport(tape: Tape, rng: np.random.Generator) -> Features:
    """People who have nothing to do with each other move briskly, and the camera follows them."""
    window = _backwards(tape, rng)
    for player in range(2):
        other = tape.read(rng.choice([-1, 1]) * rng.uniform(0.3, 1.6), rng)
        window["keypoints"][:, player] = other["keypoints"][:, rng.integers(2)] * (rng.random() < 0.8)
        window["motion"][:, player] = rng.permuted(other["motion"][:, player], axis=-2)
    _pan(window, 0.06, rng)
    window["ball"] = rng.permuted(window["ball"], axis=0)
    return window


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
