"""Counts the real strokes that `predict` would refuse, holding out one event at a time, and other footage.

Each FOLDER holds one sport's events. The other folders, and the files of --other, stand for another sport.
"""

import argparse
import hashlib
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import torch

from benchmarks.fisv_data import print_table
from benchmarks.junk import refusals
from benchmarks.strokes_crossval import extract_event
from sidespin.sports.strokes import STROKES
from sidespin_models.input_checks import Concern
from sidespin_models.interface import Example, Extracted, Features, Recording
from sidespin_models.media.inspection import DecoderPool
from sidespin_models.media.screening import ScreenedVideo
from sidespin_models.novelty import NoveltyDetector
from sidespin_models.strokes import family
from sidespin_models.strokes.ensemble import appearance
from sidespin_models.strokes.features.clips import read_clips
from sidespin_models.strokes.sample import StrokeCut
from sidespin_models.strokes.settings import PROFILES, StrokesRecipe
from sidespin_models.training.dataset import load_features


def footage_concerns(path: Path, recipe: StrokesRecipe, decoders: DecoderPool) -> list[Concern]:
    video = ScreenedVideo(path, path.name, STROKES.footage, decoders)
    list(read_clips(Recording(path, path.name, {}, {"": StrokeCut()}, video), recipe.features))
    span = video.span(0, None)
    return video.concerns_before(span) + video.concerns_after(span)


def novelty_concerns(train: Sequence[Example], clips: Sequence[Features]) -> list[list[Concern]]:
    detector = NoveltyDetector.fit(train, lambda row: appearance(load_features(train[row].features)))
    assert detector
    return [detector.concerns(appearance(clip), suspect=bool(np.any(clip["nobody_found"]))) for clip in clips]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+", metavar="FOLDER")
    parser.add_argument("--other", type=Path, nargs="*", default=[])
    parser.add_argument("--encoder-frames", type=int, default=PROFILES["cpu"]["features"]["encoder_frames"])
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/sidespin/strokes-crossval")
    arguments = parser.parse_args()

    features = PROFILES["cpu"]["features"] | {"encoder_frames": arguments.encoder_frames}
    recipe = StrokesRecipe(features=features)
    cache = arguments.cache / hashlib.sha256(recipe.features.model_dump_json().encode()).hexdigest()[:16]
    extractor = family.extractor(recipe, torch.device("cpu"))
    sports = {
        folder: [
            example
            for sheet in sorted(folder.glob("*/labels.csv"))
            for example in extract_event(sheet.parent, extractor, cache)
        ]
        for folder in arguments.folders
    }
    recordings = [Recording(path, path.name, {}, {path.name: StrokeCut()}) for path in arguments.other]
    others = {
        folder.name: [load_features(each.features) for each in clips] for folder, clips in sports.items()
    }
    others["--other"] = [
        each.features for each in extractor.extract(recordings) if isinstance(each, Extracted)
    ]

    rows = []
    for folder, examples in sports.items():
        with closing(DecoderPool()) as decoders:
            found = [footage_concerns(path, recipe, decoders) for path in sorted(folder.glob("*/*.mp4"))]
        rows.append(refusals(f"{folder.name}: footage", found))
        found = []
        for event in dict.fromkeys(example.competition for example in examples):
            held_out = [load_features(each.features) for each in examples if each.competition == event]
            found += novelty_concerns([each for each in examples if each.competition != event], held_out)
        rows.append(refusals(f"{folder.name}: held-out events", found))
        for name in sorted(others.keys() - {folder.name}):
            rows.append(refusals(f"{folder.name}: {name}", novelty_concerns(examples, others[name])))
    print_table(rows)


if __name__ == "__main__":
    main()
