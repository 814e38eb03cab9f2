"""Trained members, joined into one model that names strokes."""

import shutil
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import Literal

import torch
from pydantic import BaseModel, Field
from safetensors.torch import load_file
from torch import Tensor

from sidespin_models.errors import InputError
from sidespin_models.input_checks import Concern
from sidespin_models.interface import Features, TrainingData
from sidespin_models.novelty import NoveltyDetector
from sidespin_models.strokes.networks import members
from sidespin_models.strokes.prediction import StrokePrediction
from sidespin_models.strokes.sample import StrokeDetails
from sidespin_models.strokes.settings import PAPER_ENSEMBLES, StrokesRecipe
from sidespin_models.strokes.training.pooling import CalibratedPooling, most_confident
from sidespin_models.strokes.training.train import HELD_OUT, StrokeDataset
from sidespin_models.training.dataset import load_features

_CONFIG = "ensemble.json"
_LONGEST_STROKE_SECONDS = 10


class EnsembleConfig(BaseModel, validate_by_name=True, serialize_by_alias=True):
    format: Literal[1] = 1
    labels: tuple[str, ...]
    pooling: CalibratedPooling = Field(alias="blend")


def assemble(trained: Iterable[Path], data: TrainingData, out: Path) -> None:
    """A refit has no validation clips, so its members keep the weights that the measured fit gave them."""
    dataset = StrokeDataset(data)
    folders = {file.parent.name: file.parent for job in trained for file in job.glob(f"*/{HELD_OUT}")}
    held_out = {name: load_file(folders[name] / HELD_OUT)["answers"] for name in sorted(folders)}
    pooling = CalibratedPooling.fit(held_out, dataset.labels, dataset.competitions)
    if data.measured:
        measured = members.read_config(EnsembleConfig, data.measured / _CONFIG).pooling
        weights = {name: measured.members.get(name, weight) for name, weight in pooling.members.items()}
        pooling = CalibratedPooling(members=weights, sharpness=measured.sharpness)
    for name, folder in folders.items():
        shutil.copytree(folder, out / name, ignore=shutil.ignore_patterns(HELD_OUT), dirs_exist_ok=True)
    config = EnsembleConfig(labels=dataset.config.labels, pooling=pooling)
    (out / _CONFIG).write_text(config.model_dump_json(indent=2), encoding="utf-8")
    examples = dataset.examples
    if novelty := NoveltyDetector.fit(
        examples, lambda row: appearance(load_features(examples[row].features))
    ):
        novelty.save(out)


def appearance(clip: Features) -> Tensor:
    """The player as filmed, `[frames, width]`."""
    return torch.tensor(clip["appearance"][:, 0, 0]).float()


class StrokeEnsemble:
    def __init__(self, folder: Path, recipe: StrokesRecipe, device: torch.device) -> None:
        config = members.read_config(EnsembleConfig, folder / _CONFIG)
        self.labels, self.pooling = config.labels, config.pooling
        self.rule = recipe.model.rule
        self.device = device
        self.novelty = NoveltyDetector.load(folder)
        self.members = {
            name: members.load_member(name, recipe, folder / name, final=device.type == "cpu").to(device)
            for name in self.pooling.members
        }

    def predict(self, samples: Iterable[tuple[Features, StrokeDetails]]) -> list[StrokePrediction]:
        clips = (features for features, _ in samples)
        answers = []
        while some := list(islice(clips, members.BATCH_SIZE)):
            answers += self._answer(some)
        return answers

    def concerns(self, features: Features) -> list[Concern]:
        if self.novelty is None:
            return []
        return self.novelty.concerns(appearance(features), suspect=features["nobody_found"].item())

    def _answer(self, clips: list[Features]) -> list[StrokePrediction]:
        if any("body" not in clip for clip in clips):
            raise InputError("These features are not those of a stroke. Give this model a video.")
        raw = {name: self._log_probabilities(name, clips) for name in self.members}
        shown = self.pooling.calibrated(raw)
        for name, pair in PAPER_ENSEMBLES.items():
            if raw.keys() >= set(pair):
                lacking = (raw[pair[0]] + raw[pair[1]]).isnan()
                shown[name] = most_confident([raw[each] for each in pair]).masked_fill(lacking, torch.nan)
        voters = [raw[name] for name in PAPER_ENSEMBLES.get(self.rule, ()) if name in raw]
        joined = most_confident(voters) if voters else self.pooling.pool(raw)
        return [
            StrokePrediction(
                label=self.labels[int(joined[row].argmax())],
                probabilities=self._by_label(joined[row]),
                members=self._opinions(shown, row),
                warnings=self._warnings(clip),
            )
            for row, clip in enumerate(clips)
        ]

    def _log_probabilities(self, name: str, clips: list[Features]) -> Tensor:
        member = self.members[name]
        rows = [row for row, clip in enumerate(clips) if "pose" in clip or name not in members.NEED_KEYPOINTS]
        answers = members.predict_log_proba(member, [member.inputs(clips[row]) for row in rows], self.device)
        return members.with_gaps(answers, rows, len(clips)).double()

    def _opinions(self, answers: Mapping[str, Tensor], row: int) -> dict[str, dict[str, float]]:
        return {name: self._by_label(each[row]) for name, each in answers.items() if not each[row, 0].isnan()}

    def _by_label(self, log_probabilities: Tensor) -> dict[str, float]:
        return dict(zip(self.labels, log_probabilities.softmax(dim=0).tolist(), strict=True))

    def _warnings(self, clip: Features) -> list[str]:
        warnings = []
        if "keypoints" not in self.members:
            warnings.append("This model was trained without keypoints, so it has only the picture members.")
        elif "pose" not in clip:
            warnings.append(
                "This clip has no keypoints, so only the picture members answered, reweighted. "
                "A .pose.npy beside the video would make the answer surer."
            )
        if clip["nobody_found"].item():
            warnings.append("No player was found in this clip, so the whole picture was used.")
        if (seconds := clip["seconds"].item()) > _LONGEST_STROKE_SECONDS:
            warnings.append(
                f"These {seconds:.0f} s were taken for one stroke. Trim the clip, or give begin and end."
            )
        return warnings
