"""Renders synthetic competitions, whose scores really follow from their picture and sound.

TES rises with the number of jumps and drops with each fall. PCS rises as the music gets cleaner, and a
little with how far the skater opens the arms. Costume, path, melody and timing are random.
"""

import csv
import datetime
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from sidespin_models.media.audio import SAMPLE_RATE
from sidespin_models.media.writer import write_video
from sidespin_models.skating.settings import CPU_FEATURES, DEMO_MODEL

DEMO_FEATURES: dict[str, Any] = CPU_FEATURES | {"size": 96, "frames_per_run": 1}
SETTINGS: dict[str, Any] = {"features": DEMO_FEATURES, "model": DEMO_MODEL}
"""Feature settings that suit these videos: the `cpu` profile's encoders, at the videos' own size."""

ROUTINES = 8
_SKATERS = 14
_FIRST_DATE = datetime.date(2024, 9, 14)
_WIDTH, _HEIGHT, _RATE = 128, 96, 10
_ICE_LEVEL = 80
_JUMP_SECONDS, _FALL_SECONDS = 1.2, 1.4


@dataclass(frozen=True)
class SyntheticRoutine:
    seconds: float
    jumps: list[float]
    falls: list[float]
    """When each begins."""
    polish: float
    """0 to 1: how clean the music is."""
    reach: float
    """0 to 1: how far the arms are opened."""

    @classmethod
    def draw(cls, jumps: int, polish: float, random: np.random.Generator) -> Self:
        falls = int(random.choice(3, p=[0.55, 0.35, 0.1])) if jumps < 6 else 0
        seconds = round(random.uniform(11.5, 12.5), 1)
        slots = random.permutation(np.linspace(0.2, seconds - 1.7, 7) + random.uniform(0, 0.2, 7)).tolist()
        return cls(seconds, slots[:jumps], slots[jumps : jumps + falls], polish, random.uniform())

    def scores(self, random: np.random.Generator) -> dict[str, str]:
        tes = round(22 + 4 * len(self.jumps) - 3 * len(self.falls) + random.normal(0, 0.5), 2)
        pcs = round(20 + 14 * self.polish + 2 * self.reach + random.normal(0, 0.3), 2)
        deductions = len(self.falls)
        scores = {"tes": tes, "pcs": pcs, "deductions": deductions, "total": tes + pcs - deductions}
        return {name: f"{score:.2f}" for name, score in scores.items()}


def render(folder: Path, number: int) -> None:
    """Write competition `number` into `folder`: its videos and labels.csv. Dates rise with the number."""
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(number)
    skaters = random.permutation(_SKATERS)[:ROUTINES] + 1
    # Every competition has weak and strong routines, so that there is something to rank.
    jumps = random.permutation(np.append(np.arange(ROUTINES - 1), random.integers(1, 6)))
    polish = (random.permutation(ROUTINES) + random.uniform(size=ROUTINES)) / ROUTINES
    rows = []
    for index in range(ROUTINES):
        routine = SyntheticRoutine.draw(int(jumps[index]), float(polish[index]), random)
        name = f"synthetic-{number:02}-{index + 1}.mp4"
        music = _music(routine, random)
        write_video(folder / name, _pictures(routine, random), _RATE, music, crf=33, sound_bit_rate=8000)
        details = {
            "video": name,
            "skater": f"Skater {skaters[index]:02}",
            "date": (_FIRST_DATE + datetime.timedelta(weeks=2 * number)).isoformat(),
            "discipline": "women",
            "segment": "short",
        }
        rows.append(details | routine.scores(random))
    with (folder / "labels.csv").open("w", newline="", encoding="utf-8") as file:
        sheet = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        sheet.writeheader()
        sheet.writerows(rows)


def _music(routine: SyntheticRoutine, random: np.random.Generator) -> np.ndarray:
    """A pentatonic melody under hiss, which falls by 30 dB from the least polished routine to the most."""
    clock = np.arange(round(routine.seconds * SAMPLE_RATE)) / SAMPLE_RATE
    beats, phase = np.divmod(clock * random.uniform(2, 3), 1)
    notes = random.choice([0, 2, 4, 7, 9, 12], int(beats[-1]) + 1)
    pitch = 330 * 2 ** (notes[beats.astype(int)] / 12)
    melody = np.sin(2 * np.pi * np.cumsum(pitch) / SAMPLE_RATE) * np.sin(np.pi * phase) ** 0.5
    return 0.3 * melody + random.normal(0, 0.15 * 10 ** (-1.5 * routine.polish), len(clock))


def _pictures(routine: SyntheticRoutine, random: np.random.Generator) -> Iterator[np.ndarray]:
    rink = Image.new("RGB", (_WIDTH, _HEIGHT), (228, 238, 248))
    pen = ImageDraw.Draw(rink)
    pen.rectangle((0, 0, _WIDTH, 13), fill=(30, 45, 90))
    pen.text((_WIDTH / 2, 7), "SYNTHETIC", font=ImageFont.load_default(10), anchor="mm")
    costume = f"hsl({random.integers(200, 340)}, 70%, 35%)"
    pace, phase = random.uniform(0.6, 1.4, 2), random.uniform(0, 2 * np.pi, 2)
    for time in np.arange(round(routine.seconds * _RATE)) / _RATE:
        picture = rink.copy()
        across, along = np.sin(pace * time + phase)
        feet = np.array([_WIDTH / 2 + 24 * across, _ICE_LEVEL + 6 * along])
        _draw_skater(ImageDraw.Draw(picture), routine, time, feet, costume)
        yield np.asarray(picture)


def _draw_skater(
    pen: ImageDraw.ImageDraw, routine: SyntheticRoutine, time: float, feet: np.ndarray, costume: str
) -> None:
    """A jump is a rise inside a golden ring; a fall is the figure lying on a red patch."""
    up, side = np.array([0.0, -1.0]), np.array([1.0, 0.0])
    arms, stride = 6 + 10 * routine.reach, 7 * np.sin(4 * time)
    if (flight := _progress(routine.jumps, _JUMP_SECONDS, time)) is not None:
        feet = feet + up * 14 * np.sin(np.pi * flight)
        arms, stride = 5 * np.cos(6 * np.pi * flight), 1
        pen.circle(tuple(feet + 20 * up), 27, fill=(255, 215, 70), outline=(230, 130, 0), width=3)
    elif _progress(routine.falls, _FALL_SECONDS, time) is not None:
        pen.ellipse((*(feet - (30, 13)), *(feet + np.array([30, 9]))), fill=(235, 80, 70))
        feet, up, side = feet - 20 * side + 2 * up, side, up / 2

    hips, shoulders = feet + 17 * up, feet + 31 * up
    for limb, width in (
        ([feet - stride * side, hips, feet + stride * side], 3),
        ([shoulders - arms * side, shoulders + arms * side], 3),
        ([hips, shoulders], 7),
    ):
        pen.line([tuple(joint) for joint in limb], fill=costume, width=width)
    pen.circle(tuple(feet + 37 * up), 4, fill=costume)


def _progress(starts: list[float], seconds: float, time: float) -> float | None:
    """How far the element that is under way has come, from 0 to 1."""
    return next(((time - start) / seconds for start in starts if 0 <= time - start < seconds), None)
