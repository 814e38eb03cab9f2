"""Matches and footage with no play, as cached features for the rally benchmarks."""

import datetime
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from safetensors.numpy import save_file

from sidespin.hashing import digest, file_hash
from sidespin_models.interface import Example, Extracted, Extractor, Features, Recording
from sidespin_models.media.audio import sound_blocks
from sidespin_models.media.video import Video
from sidespin_models.media.writer import write_video
from sidespin_models.rallies import family
from sidespin_models.rallies.features.extraction import RATE, blank_features, keypoints_between
from sidespin_models.rallies.sample import LabelledStroke, RallyCut, RallyDetails, RallyTargets
from sidespin_models.rallies.settings import RalliesRecipe
from sidespin_models.training.dataset import load_features

_AFTER_SERVE = 0.15
"""Badminton rallies begin at their serve, which would be found by its place. So they are cut after it."""


class FeatureCache:
    def __init__(self, recipe: RalliesRecipe, folder: Path) -> None:
        self.recipe, self.folder = recipe, folder / digest(recipe.features)
        self.folder.mkdir(parents=True, exist_ok=True)

    @cached_property
    def _extractor(self) -> Extractor:
        return family.extractor(self.recipe, torch.device("cpu"))

    def example(self, path: Path, strokes: list[LabelledStroke], rate: float | None = None) -> Example:
        """Of a video or, with their frame `rate`, of a file of keypoints."""
        stored = self.folder / file_hash(path, "md5")
        if not stored.exists():
            save_file(_from_keypoints(path, rate) if rate else self._from_video(path), stored)
        start, end = load_features(stored)["span"].tolist()
        targets = RallyTargets(strokes=tuple(one for one in strokes if one.time >= start), seconds=end)
        return Example(stored, targets, RallyDetails(), path.parent.name, datetime.date.min)

    def match(self, folder: Path) -> list[Example]:
        """Its labels.csv has `video,time,side`, or for keypoints alone `rally,frame,side,fps`."""
        sheet = pd.read_csv(folder / "labels.csv", keep_default_na=False)
        if "rally" in sheet:
            sheet = sheet.assign(video=sheet.rally, time=sheet.frame / sheet.fps)
        return [
            self.example(
                folder / str(name),
                [LabelledStroke(time=row.time, side=row.side or None) for row in rows.itertuples()],
                rows.fps.iloc[0] if "fps" in rows else None,
            )
            for name, rows in sheet.groupby("video")
        ]

    def _from_video(self, path: Path) -> Features:
        [result] = self._extractor.extract([Recording(path, path.name, {}, {"": RallyCut()})])
        assert isinstance(result, Extracted), result
        return result.features


def _from_keypoints(path: Path, rate: float) -> Features:
    with np.load(path) as arrays:
        keypoints = np.stack([arrays["near"], arrays["far"]], axis=1) * (16 / 9, 1, 1)
    frames, shares = np.divmod(np.arange(_AFTER_SERVE * rate, len(keypoints) - 1, rate / RATE), 1)
    before, after = keypoints[frames.astype(int)], keypoints[frames.astype(int) + 1]
    features = blank_features(len(frames))
    features["keypoints"][:] = keypoints_between(before, after, shares[:, None, None, None])
    features["end_on"][:] = True
    return features | {"span": np.array([_AFTER_SERVE, len(keypoints) / rate])}


def idle_tables(match: Path, folder: Path) -> Iterator[tuple[str, Path]]:
    """From a match's largest video: its middle frame frozen, and its median frame with camera noise.

    The median leaves only blurs of the players. Both keep the sound of the rally, as from the next table.
    """
    source = max(match.glob("*.mp4"), key=lambda path: path.stat().st_size)
    video, random = Video(source, source.name), np.random.default_rng(0)
    for name, noise in (("frozen table", 0), ("empty table", 3)):
        path = folder / name / f"{match.name}.mp4"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            frames = list(video.frames_at(np.linspace(0, video.seconds, 25)))
            still = np.median(frames, axis=0) if noise else frames[len(frames) // 2]
            grains = [(still + random.normal(0, noise, still.shape)).clip(0, 255) for _ in range(7)]
            pictures = (grains[step % 7].astype(np.uint8) for step in range(round(video.seconds * RATE)))
            sound = np.concatenate(list(sound_blocks(video, 0, video.seconds)))
            write_video(path, pictures, RATE, sound, crf=20, sound_bit_rate=64_000)
        yield name, path
