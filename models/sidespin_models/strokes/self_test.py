"""Takes each fast path of strokes a few times, on rendered clips and at the recipe's own sizes."""

import csv
import datetime
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file

from sidespin_models.interface import Example, Extracted, Recording, TrainingData
from sidespin_models.media.video import Video
from sidespin_models.players.detection import PersonDetector
from sidespin_models.strokes import synthetic
from sidespin_models.strokes.features.extraction import StrokeExtractor
from sidespin_models.strokes.features.skeleton import PoseEstimator
from sidespin_models.strokes.networks.members import NETWORKS
from sidespin_models.strokes.sample import StrokeCut, StrokeDetails, StrokeTargets
from sidespin_models.strokes.settings import StrokeFeatures, StrokesRecipe
from sidespin_models.strokes.training.train import train_network
from sidespin_models.training.context import TrainContext

_REPEATS = 3


def self_test(recipe: StrokesRecipe, device: torch.device, folder: Path) -> None:
    synthetic.render(folder, 1)
    _find_player(recipe.features, min(folder.glob("*.mp4")), device)
    data = TrainingData(_examples(recipe.features, device, folder), [])
    brief = recipe.model_dump()
    for name in NETWORKS:
        if brief["model"][name]:
            brief["model"][name]["training"]["epochs"] = _REPEATS
            train_network(name, StrokesRecipe.model_validate(brief), data, TrainContext(device), folder)


def _find_player(settings: StrokeFeatures, path: Path, device: torch.device) -> None:
    """Extraction calls these for videos without a pose file, and the second only if somebody was found."""
    video = Video(path, path.name)
    frames = list(video.frames(np.linspace(0, video.frame_count - 1, settings.frames).astype(int)))
    if settings.detector:
        detect = PersonDetector(settings.detector, settings.detector_size, device)
        for _ in range(_REPEATS):
            detect(np.stack(frames[: settings.detector_frames]))
    if settings.pose:
        estimate = PoseEstimator(settings.pose, device)
        for _ in range(_REPEATS):
            estimate(frames, np.tile([0.0, 0.0, video.width, video.height], (len(frames), 1)))


def _examples(settings: StrokeFeatures, device: torch.device, folder: Path) -> list[Example]:
    with (folder / "labels.csv").open(encoding="utf-8") as sheet:
        targets = {row["video"]: StrokeTargets(label=row["label"]) for row in csv.DictReader(sheet)}
    recordings = [
        Recording(video, video.name, {"pose": video.with_suffix(".pose.npy")}, {video.name: StrokeCut()})
        for video in (folder / name for name in targets)
    ]
    examples = []
    for clip in StrokeExtractor(settings, device).extract(recordings):
        assert isinstance(clip, Extracted), clip
        save_file(clip.features, path := folder / f"{clip.key}.safetensors")
        examples.append(Example(path, targets[clip.key], StrokeDetails(), "self-test", datetime.date.min))
    return examples
