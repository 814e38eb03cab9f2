"""Renders synthetic matches, in which two stick figures play rallies, seen from the side.

The ball clicks on the rackets and on the table, and one video in four has no sound. The hall, the shirts, the
server, the tempo and the pauses are random.
"""

import csv
import datetime
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from sidespin_models.media.audio import SAMPLE_RATE
from sidespin_models.media.writer import write_video
from sidespin_models.rallies.sample import LabelledStroke

SETTINGS: dict[str, Any] = {
    "features": {"tracking": None},
    "model": {"networks": 1, "width": 16, "training": {"epochs": 20, "batch": 4, "rate": 1e-2}},
}
"""On top of the `cpu` profile: a recipe that learns these videos in seconds."""

VIDEOS = 4
_FIRST_DATE = datetime.date(2024, 9, 14)
_WIDTH, _HEIGHT, _RATE = 128, 72, 25
_TABLE, _CHEST, _FLOOR = 48, 38, 66
_REACH = 12
_BOUNCE = 0.7
"""The share of its way that the ball has flown when it meets the table."""


def render(folder: Path, number: int) -> None:
    """Write competition `number` into `folder`: videos and labels.csv. A higher one is later."""
    folder.mkdir(parents=True, exist_ok=True)
    date = (_FIRST_DATE + datetime.timedelta(weeks=2 * number)).isoformat()
    rows = []
    for index in range(1, VIDEOS + 1):
        video = folder / f"synthetic-{number:02}-{index:02}.mp4"
        strokes = render_video(video, seed=VIDEOS * number + index, sound=index < VIDEOS)
        rows += [(video.name, f"{stroke.time:.2f}", stroke.side, date) for stroke in strokes]
    with (folder / "labels.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([("video", "time", "side", "date"), *rows])


def render_video(path: Path, seed: int, sound: bool = True) -> tuple[LabelledStroke, ...]:
    """One rally, with a wait before and after it."""
    random = np.random.default_rng(seed)
    contacts = (random.uniform(0, 0.8) + random.uniform(0.45, 0.75, random.integers(3, 7)).cumsum()).round(2)
    players = (random.integers(2) + np.arange(len(contacts))) % 2
    times = np.arange(0, contacts[-1] + random.uniform(0.6, 1.4), 1 / _RATE)
    clicks = _sound(contacts, len(times) / _RATE, random) if sound else None
    write_video(
        path, _pictures(times, contacts, players, random), _RATE, clicks, crf=30, sound_bit_rate=12_000
    )
    return tuple(
        LabelledStroke(time=time, side="right" if player else "left")
        for time, player in zip(contacts.tolist(), players, strict=True)
    )


def _sound(contacts: np.ndarray, seconds: float, random: np.random.Generator) -> np.ndarray:
    clock = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    sound = random.normal(0, 0.003, len(clock))
    for moments, pitch in ((contacts, 1400), (contacts[:-1] + _BOUNCE * np.diff(contacts), 2600)):
        for moment in moments:
            since = (clock - moment).clip(min=0)
            sound += 0.4 * np.exp(-since / 0.006) * np.sin(2 * np.pi * pitch * since)
    return sound


def _pictures(
    times: np.ndarray, contacts: np.ndarray, players: np.ndarray, random: np.random.Generator
) -> Iterator[np.ndarray]:
    blotches = Image.fromarray(random.integers(70, 130, (5, 9, 1), np.uint8).repeat(3, axis=2))
    hall = blotches.resize((_WIDTH, _HEIGHT), Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(hall)
    pen.rectangle((38, _TABLE, 90, _TABLE + 3), fill=(20, 60, 150))
    pen.line((_WIDTH / 2, _TABLE - 4, _WIDTH / 2, _FLOOR), fill=(20, 20, 20))
    pen.rectangle((0, 0, _WIDTH, 11), fill=(30, 45, 90))
    pen.text((_WIDTH / 2, 6), "SYNTHETIC", font=ImageFont.load_default(10), anchor="mm")
    shirts = [f"hsl({hue}, 80%, 65%)" for hue in random.integers(0, 360, 2)]
    homes, forward = np.array([18, _WIDTH - 18]) + random.uniform(-4, 4, 2), np.array([1, -1])
    phases = random.uniform(0, 2 * np.pi, 2)
    rackets = (homes + forward * _REACH / 2)[players]
    for time in times:
        picture = hall.copy()
        pen = ImageDraw.Draw(picture)
        for player in range(2):
            # Back, through the ball and home again.
            since = (time - contacts[players == player]) / 0.12
            swing = float((1.6 * since * np.exp(-np.square(since) / 2)).sum())
            x = homes[player] + 2 * np.sin(2 * time + phases[player])
            hand = (x + forward[player] * _REACH * (0.5 + swing), _CHEST + 2 - 8 * swing)
            pen.line((x - 5, _FLOOR, x, _TABLE + 2, x + 5, _FLOOR), fill=shirts[player], width=3)
            pen.line((x, _TABLE + 2, x, _CHEST - 4, *hand), fill=shirts[player], width=3)
            pen.circle((x, _CHEST - 9), 4, fill=(220, 170, 130))
            pen.circle(hand, 3, fill=(235, 40, 40))
        if contacts[0] <= time <= contacts[-1]:
            flown = np.interp(time, contacts, np.arange(len(contacts))) % 1
            height = np.interp(flown, [0, 0.3, _BOUNCE, 1], [_CHEST + 2, _CHEST - 4, _TABLE, _CHEST + 2])
            pen.circle((np.interp(time, contacts, rackets), height), 1, fill="white")
        yield np.asarray(picture)
