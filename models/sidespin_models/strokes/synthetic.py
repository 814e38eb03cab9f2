"""Renders synthetic competitions, in which a stick figure plays four of MediaEval's strokes.

Each stroke has its own swing, and the racket shows red for a forehand and black for a backhand. The shirt,
the hall, the place, the tempo, the playing hand and the camera's drift are random.
"""

import csv
import datetime
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from sidespin_models.media.writer import write_video
from sidespin_models.strokes.features import skeleton

SETTINGS: dict[str, Any] = {
    "features": {
        "frames": 16,
        "body_size": 32,
        "hand_size": 8,
        "encoder_size": 70,
        "encoder_frames": 4,
        "landmarks": None,
    },
    "model": {
        "super_image": {"training": {"epochs": 8, "batch": 8}},
        "multi_task": {"lstm": 32, "training": {"epochs": 15, "batch": 8}},
        "three_classifiers": {"width": 16, "training": {"epochs": 25, "batch": 8}},
        "pose_filters": 100,
    },
}
"""On top of the `cpu` profile: a recipe that learns these clips in seconds."""

# The racket wrist at the start, at the ball and at the end, from the chest, in torso lengths.
SWINGS = {
    "Offensive Forehand Loop": [(1.1, 1.1), (1.3, 0.0), (0.3, -1.2)],
    "Offensive Backhand Hit": [(-0.9, 0.3), (-0.2, -0.3), (1.2, -0.5)],
    "Defensive Backhand Push": [(-0.3, 0.1), (-0.6, 0.7), (-0.2, 1.2)],
    "Serve Forehand Sidespin": [(1.2, -0.9), (1.1, 0.4), (-0.1, 0.6)],
}
CLIPS = 12
_PLAYERS = 9
_FIRST_DATE = datetime.date(2024, 9, 14)
_WIDTH, _HEIGHT, _RATE = 128, 96, 20

# A player who stands ready, facing the camera, in the same units.
_READY = np.array(
    [
        *[(0, -0.55), (-0.08, -0.62), (0.08, -0.62), (-0.18, -0.58), (0.18, -0.58)],
        *[(-0.35, -0.1), (0.35, -0.1), (-0.6, 0.35), (0.6, 0.35), (-0.55, 0.75), (0.55, 0.75)],
        *[(-0.22, 0.9), (0.22, 0.9), (-0.42, 1.5), (0.42, 1.5), (-0.42, 2.1), (0.42, 2.1)],
    ]
)
_LIMBS = ([9, 7, 5, 6, 8, 10], [15, 13, 11, 12, 14, 16])


def render(folder: Path, number: int) -> None:
    """Write competition `number` into `folder`: clips, pose files and labels.csv. A higher one is later."""
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(number)
    rows = []
    for index, label in enumerate(random.permutation(np.resize(list(SWINGS), CLIPS)).tolist()):
        player = int(random.integers(_PLAYERS)) + 1
        left_handed = player % 4 == 0
        pose = _play(label, left_handed, random)
        video = folder / f"synthetic-{number:02}-{index + 1:02}.mp4"
        write_video(video, _pictures(pose, label, left_handed, random), _RATE, crf=30)
        found = np.dstack([pose / (_WIDTH, _HEIGHT), np.ones(pose.shape[:2])])
        np.save(video.with_suffix(".pose.npy"), found.astype(np.float16))
        date = _FIRST_DATE + datetime.timedelta(weeks=2 * number)
        rows.append((video.name, label, f"Player {player:02}", date.isoformat()))
    with (folder / "labels.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([("video", "label", "player", "date"), *rows])


def _play(label: str, left_handed: bool, random: np.random.Generator) -> np.ndarray:
    """The joints in pixels: `[frames, 17, 2]`."""
    clock = np.linspace(0, 1, random.integers(16, 23))
    moments = np.array([0.1, 0.5, 0.9]) + random.uniform(-0.08, 0.08, 3)
    swing = np.array(SWINGS[label]) + random.normal(0, 0.12, (3, 2))
    wrist = np.stack([np.interp(clock, moments, axis) for axis in swing.T], axis=1)
    pose = np.tile(_READY + random.normal(0, 0.03, _READY.shape), (len(clock), 1, 1))
    pose[:, 10] = wrist
    pose[:, 8] = (pose[:, 6] + wrist) / 2 + (0.15, 0.15)
    pose[:, :11, 0] += 0.15 * wrist[:, :1]
    if label.startswith("Serve"):
        pose[:, [7, 9], 1] -= np.sin(np.pi * clock)[:, None] * (0.6, 1.5)
    if left_handed:
        pose = pose[:, skeleton.OTHER_SIDE] * (-1, 1)
    chest = random.uniform((40, 40), (88, 46)) + clock[:, None] * random.uniform(-1, 1, 2) * (10, 3)
    return chest[:, None] + random.uniform(18, 22) * pose


def _pictures(
    pose: np.ndarray, label: str, left_handed: bool, random: np.random.Generator
) -> Iterator[np.ndarray]:
    # Blotches that drift behind the player keep any two clips from being near-duplicates.
    blotches = Image.fromarray(random.integers(140, 240, (7, 9, 1), np.uint8).repeat(3, axis=2))
    hall = blotches.resize((_WIDTH + 40, _HEIGHT + 40), Image.Resampling.BICUBIC)
    heading = random.uniform(0, 2 * np.pi)
    corners = 20 + np.linspace(-1, 1, len(pose))[:, None] * (15 * np.cos(heading), 15 * np.sin(heading))
    shirt = f"hsl({random.integers(150, 280)}, 70%, 40%)"
    rubber = (225, 20, 20) if "Forehand" in label else (15, 15, 15)
    font = ImageFont.load_default(10)
    for joints, (left, top) in zip(pose, corners.astype(int).tolist(), strict=True):
        picture = hall.crop((left, top, left + _WIDTH, top + _HEIGHT))
        pen = ImageDraw.Draw(picture)
        for limb in _LIMBS:
            pen.line(joints[limb].ravel().tolist(), fill=shirt, width=4, joint="curve")
        pen.polygon(joints[[5, 6, 12, 11]].ravel().tolist(), fill=shirt)
        pen.circle(joints[0].tolist(), 6, fill=(190, 140, 100))
        pen.circle(joints[9 if left_handed else 10].tolist(), 6, fill=rubber)
        pen.rectangle((0, 0, _WIDTH, 11), fill=(30, 45, 90))
        pen.text((_WIDTH / 2, 6), "SYNTHETIC", font=font, anchor="mm")
        yield np.asarray(picture)
