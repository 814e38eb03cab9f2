"""Cross-validates the stroke ensemble over whole events: `python benchmarks/strokes_crossval.py FOLDER`.

FOLDER holds one folder per event, each with a labels.csv. In every fold the model is made as the pipeline
makes the one that it serves: fitted with some training events as validation, then refitted on them all.
"""

import argparse
import csv
import datetime
import hashlib
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file
from sklearn.model_selection import GroupKFold

from sidespin.sports.strokes.metrics import Classifications
from sidespin_models.interface import (
    Example,
    ExtractionFailure,
    Extractor,
    Json,
    Recording,
    TrainingData,
)
from sidespin_models.strokes import family
from sidespin_models.strokes.ensemble import StrokeEnsemble
from sidespin_models.strokes.prediction import StrokePrediction
from sidespin_models.strokes.sample import StrokeCut, StrokeDetails, StrokeTargets
from sidespin_models.strokes.settings import PROFILES, StrokesRecipe
from sidespin_models.training.context import TrainContext
from sidespin_models.training.dataset import load_features

ROWS = {
    "super_image": "01 super image",
    "multi_task": "02 multi-task",
    "three_classifiers": "05 three classifiers",
    "ensemble_03": "03 ensemble (01, 05)",
    "ensemble_04": "04 ensemble (01, 02)",
    "keypoints": "keypoints probe",
    "appearance": "appearance probe",
    "arms": "arms probe",
    "default": "default ensemble",
}


def extract_event(event: Path, extractor: Extractor, cache: Path, pose_files: bool = True) -> list[Example]:
    """Features that are in the cache already are not extracted again."""
    examples, recordings = [], []
    for row in csv.DictReader((event / "labels.csv").read_text(encoding="utf-8").splitlines()):
        video = event / row["video"]
        pose = video.with_suffix(".pose.npy")
        sidecars = {"pose": pose} if pose_files and pose.exists() else {}
        cut: Json = {name: int(row[name]) for name in ("begin", "end") if row.get(name)}
        cut["side"] = row.get("side") or None
        key = hashlib.sha256(repr(cut).encode() + b"".join(map(Path.read_bytes, [video, *sidecars.values()])))
        features = cache / key.hexdigest()
        examples.append(
            Example(
                features, StrokeTargets(label=row["label"]), StrokeDetails(), event.name, datetime.date.min
            )
        )
        if not features.exists():
            recordings.append(Recording(video, str(video), sidecars, {features.name: StrokeCut(**cut)}))
    cache.mkdir(parents=True, exist_ok=True)
    for result in extractor.extract(recordings):
        if isinstance(result, ExtractionFailure):
            raise SystemExit(result.reason)
        save_file(result.features, cache / result.key)
    return examples


def fit(recipe: StrokesRecipe, data: TrainingData, device: torch.device, folder: Path) -> StrokeEnsemble:
    """Train every member and assemble them. For a refit, `data.measured` is an earlier call's folder."""

    def training_data(part: str) -> TrainingData:
        (folder / part).mkdir(parents=True)
        return replace(data, measured=data.measured and data.measured / part)

    members = {name: folder / name for name in family.members(recipe, data)}
    for name, out in members.items():
        family.train(name, recipe, training_data(name), TrainContext(device), out)
    family.assemble(members, recipe, training_data("fit"), device, folder / "fit")
    return family.load(folder / "fit", recipe, device)


def predict(model: StrokeEnsemble, examples: Sequence[Example]) -> list[StrokePrediction]:
    return model.predict((load_features(example.features), example.details) for example in examples)


def answer_fold(
    recipe: StrokesRecipe, seen: Sequence[Example], unseen: Sequence[Example], device: torch.device
) -> list[StrokePrediction]:
    events = sorted({example.competition for example in seen})
    latest = events[len(events) - len(events) // 4 :]
    train = [example for example in seen if example.competition not in latest]
    validation = [example for example in seen if example.competition in latest]
    with tempfile.TemporaryDirectory() as scratch:
        fit(recipe, TrainingData(train, validation), device, Path(scratch, "measured"))
        served = fit(
            recipe, TrainingData(seen, [], Path(scratch, "measured")), device, Path(scratch, "served")
        )
        return predict(served, unseen)


def table(examples: Sequence[Example], answers: Sequence[StrokePrediction]) -> str:
    lines = ["| Run | Clips | Accuracy | Macro-F1 | Calibration error |", "|---|---|---|---|---|"]
    opinions = [answer.members | {"default": answer.probabilities} for answer in answers]
    for name, title in ROWS.items():
        judged = [
            (example, each[name]) for example, each in zip(examples, opinions, strict=True) if name in each
        ]
        if judged:
            y_true = [example.targets.label for example, _ in judged]
            y_pred = [max(opinion, key=opinion.__getitem__) for _, opinion in judged]
            found = Classifications(
                y_true, y_pred, [max(opinion.values()) for _, opinion in judged]
            ).metrics()
            figures = f"{found['accuracy']:.1%} | {found['macro_f1']:.2f} | {found['calibration_error']:.2f}"
            lines.append(f"| {title} | {len(judged)} | {figures} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--profile", choices=list(PROFILES), default="cpu")
    parser.add_argument("--without-pose-files", action="store_true")
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/sidespin/strokes-crossval")
    arguments = parser.parse_args()

    recipe = StrokesRecipe.model_validate(PROFILES[arguments.profile])
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    settings = recipe.features.model_dump_json()
    cache = arguments.cache / hashlib.sha256(settings.encode()).hexdigest()[:16]
    extractor = family.extractor(recipe, device)
    examples = [
        example
        for sheet in sorted(arguments.folder.glob("*/labels.csv"))
        for example in extract_event(sheet.parent, extractor, cache, not arguments.without_pose_files)
    ]

    events = np.array([example.competition for example in examples])
    tested, answers = [], []
    for seen, unseen in GroupKFold(arguments.folds).split(events, groups=events):
        held_out = [examples[index] for index in unseen]
        answers += answer_fold(recipe, [examples[index] for index in seen], held_out, device)
        tested += held_out
    print(table(tested, answers))


if __name__ == "__main__":
    main()
