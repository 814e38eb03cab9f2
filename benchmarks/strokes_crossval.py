"""Cross-validates the stroke ensemble over whole events: `python -m benchmarks.strokes_crossval FOLDER`.

FOLDER holds one folder per event, each with a labels.csv. In every fold the model is made as the pipeline
makes the one that it serves: fitted with some training events as validation, then refitted on them all.
"""

import argparse
import csv
import datetime
import hashlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file
from sklearn.metrics import balanced_accuracy_score

from benchmarks.fisv_data import print_table
from sidespin.interface.columns import AROUND_CONTACT
from sidespin.interface.samples import Sample, grouped
from sidespin.sports.strokes import STROKES
from sidespin.sports.strokes.metrics import Classifications, ScoredStroke
from sidespin.tuning.cross_validation import CrossValidation
from sidespin.tuning.folds import competition_folds, fold_of
from sidespin_models.interface import Example, ExtractionFailure, Extractor, Features, Json, Recording
from sidespin_models.media.video import Video
from sidespin_models.strokes import family
from sidespin_models.strokes.features.augmentation import mirrored, part_of
from sidespin_models.strokes.sample import StrokeCut, StrokeDetails, StrokeTargets
from sidespin_models.strokes.settings import PROFILES, StrokesRecipe
from sidespin_models.strokes.taxonomy import split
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
CHANGES: dict[str, Callable[[str, torch.Tensor], torch.Tensor]] = {
    "As filmed": lambda name, values: values,
    "Mirrored": mirrored,
    "First 70%": lambda name, values: part_of({name: values}, 0, 0.7)[name],
    "Last 70%": lambda name, values: part_of({name: values}, 0.3, 1)[name],
}
"""What may differ at a new event: the playing hand, and where the clips are cut."""
_BY_FRAME = ("body", "hands", "pose", "appearance", "arms")


def extract_event(event: Path, extractor: Extractor, cache: Path, pose_files: bool = True) -> list[Example]:
    """The labelled rows. Features that are in the cache already are not extracted again."""
    examples, recordings = [], []
    rows = csv.DictReader((event / "labels.csv").read_text(encoding="utf-8").splitlines())
    for row in (row for row in rows if row["label"]):
        video = event / row["video"]
        pose = video.with_suffix(".pose.npy")
        sidecars = {"pose": pose} if pose_files and pose.exists() else {}
        cut = _cut(row, video)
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


def _cut(row: dict[str, str], path: Path) -> Json:
    """From `begin` and `end` in frames, or about the contact's `time`."""
    cut: Json = {name: int(row[name]) for name in ("begin", "end") if row.get(name)}
    if row.get("time"):
        video = Video(path, path.name)
        times = float(row["time"]) + np.array([-AROUND_CONTACT, AROUND_CONTACT])
        cut["begin"], cut["end"] = video.timeline.numbers(times).tolist()
    return cut | {"side": row.get("side") or None}


def read_events(folder: Path, extract: Callable[[Path], list[Example]]) -> list[Sample]:
    """A sample's `content` is the name of its feature file."""
    return [
        Sample(
            competition=example.competition,
            date=example.date,
            video=example.features.name,
            where=str(sheet),
            content=example.features.name,
            files={},
            kind="video",
            cut={},
            targets=example.targets.model_dump(),
            details={},
        )
        for sheet in sorted(folder.glob("*/labels.csv"))
        for example in extract(sheet.parent)
    ]


def changed(features: Features, change: str) -> Features:
    return features | {
        name: CHANGES[change](name, torch.from_numpy(features[name])[None])[0].numpy()
        for name in features.keys() & _BY_FRAME
    }


def by_run(scored: Sequence[ScoredStroke]) -> dict[str, Classifications]:
    found = Classifications.of_members(scored) | {"default": Classifications.of(scored)}
    return {title: found[name] for name, title in ROWS.items() if name in found}


def over_cuts(cuts: Sequence[Sequence[ScoredStroke]]) -> Iterable[dict[str, str]]:
    """An event's accuracy is its mean over the cuts."""
    runs = [by_run(scored) for scored in cuts]
    events = grouped((one for scored in cuts for one in scored), lambda one: one.competition)
    by_event = [by_run(scored) for scored in events.values()]
    for title in runs[0]:
        metrics = [run[title].metrics() for run in runs]
        accuracies = [found["accuracy"] for found in metrics]
        yield {
            "Run": title,
            "Clips": str(len(runs[0][title].y_true)),
            "Accuracy": f"{np.mean(accuracies):.1%}",
            "Over cuts": f"{min(accuracies):.1%} to {max(accuracies):.1%}",
            "Worst event": f"{min(event[title].hits.mean() for event in by_event if title in event):.0%}",
            "Macro-F1": f"{np.mean([found['macro_f1'] for found in metrics]):.2f}",
            "Calibration error": f"{np.mean([found['calibration_error'] for found in metrics]):.2f}",
        }


def by_hand(scored: Sequence[ScoredStroke]) -> Iterable[dict[str, str]]:
    """Another source has other classes, but a stroke is a forehand or a backhand everywhere."""
    for title, run in by_run(scored).items():
        y_true, y_pred = ([split(label).hand for label in labels] for labels in (run.y_true, run.y_pred))
        yield {
            "Run": title,
            "Clips": str(len(y_true)),
            "Accuracy by hand": f"{np.mean(np.array(y_true) == y_pred):.1%}",
            "Mean of both hands": f"{balanced_accuracy_score(y_true, y_pred):.1%}",
        }


def cross_validate(
    validation: CrossValidation, recipe: StrokesRecipe, samples: Sequence[Sample], folds: int, cuts: int
) -> None:
    """The first cut's models also answer for the changed clips."""
    by_change: dict[str, list[ScoredStroke]] = {change: [] for change in CHANGES}
    for fold in competition_folds(STROKES, samples, folds):
        with validation.fit(recipe, fold.train, fold.validation, refit=True) as model:
            clips = [load_features(validation.features(sample)) for sample in fold.test]
            for change, scored in by_change.items():
                answers = model.predict((changed(clip, change), StrokeDetails()) for clip in clips)
                scored += STROKES.scored(fold.test, answers)
    further = (competition_folds(STROKES, samples, folds, cut) for cut in range(1, cuts))
    others = [validation.score(recipe, each, refit=True) for each in further]
    print_table(list(over_cuts([by_change["As filmed"], *others])))
    print_table(
        [
            {"Clips": change} | {title: f"{run.hits.mean():.1%}" for title, run in by_run(scored).items()}
            for change, scored in by_change.items()
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--cuts", type=int, default=3, help="Ways of dealing the events into folds.")
    parser.add_argument(
        "--test-on", type=Path, help="In place of folds: learn all events, and test on these."
    )
    parser.add_argument("--profile", choices=list(PROFILES), default="cpu")
    parser.add_argument("--without-pose-files", action="store_true")
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/sidespin/strokes-crossval")
    arguments = parser.parse_args()

    recipe = StrokesRecipe.model_validate(PROFILES[arguments.profile])
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    cache = arguments.cache / hashlib.sha256(recipe.features.model_dump_json().encode()).hexdigest()[:16]
    extractor = family.extractor(recipe, device)
    extract = partial(
        extract_event, extractor=extractor, cache=cache, pose_files=not arguments.without_pose_files
    )
    samples = read_events(arguments.folder, extract)
    validation = CrossValidation(STROKES, lambda sample: cache / sample.content, cache / "members", device)
    if arguments.test_on:
        fold = fold_of(STROKES, samples, read_events(arguments.test_on, extract))
        print_table(list(by_hand(validation.score(recipe, [fold], refit=True))))
    else:
        cross_validate(validation, recipe, samples, arguments.folds, arguments.cuts)


if __name__ == "__main__":
    main()
