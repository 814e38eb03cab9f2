"""Trains members. Each leaves its outputs on clips that it did not learn from, to calibrate the pooling."""

import math
import random
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor
from torch.utils.data import default_collate

from sidespin_models.encoders.precision import fast_dtype
from sidespin_models.encoders.weights import weights_folder
from sidespin_models.gpu.device import training_dtype
from sidespin_models.gpu.fast_path import with_compiled
from sidespin_models.interface import Example, TrainingData
from sidespin_models.strokes.features.augmentation import ClipBatch, part_of, to_device
from sidespin_models.strokes.networks import members
from sidespin_models.strokes.networks.base import Backbone, StrokeNetwork
from sidespin_models.strokes.networks.probes import PoseDescriptor
from sidespin_models.strokes.settings import StrokesRecipe
from sidespin_models.strokes.taxonomy import Taxonomy
from sidespin_models.training.context import TrainContext
from sidespin_models.training.dataset import FeatureDataset
from sidespin_models.training.gradients import FastLosses, Objective, SampleRng
from sidespin_models.training.trainer import train

HELD_OUT = "held_out.safetensors"

_MIN_CLIPS, _MIN_COMPETITIONS, _FOLDS = 4, 3, 5
_COVERED_SHARE = 0.9
_CLIPS_TO_ADAPT_TO = 256
# Others cut their clips earlier or later, so the probes also learn from these parts of the newest clips.
_PARTS = ((0.0, 0.75), (0.25, 1.0))
_CLIPS_TO_RECUT, _PART_SHARE = 400, 1 / 3
# Rounding to bf16 flips ReLUs and the choices of max pooling, which moves gradients a long way.
_GRADIENT_TOLERANCE = 0.5


class StrokeDataset:
    """All clips in one list, training clips first, with what each member can learn from."""

    def __init__(self, data: TrainingData) -> None:
        self.examples: list[Example] = [*data.train, *data.validation]
        self.training = range(len(data.train))
        self.validation = range(len(data.train), len(self.examples))
        names = [example.targets.label for example in self.examples]
        taxonomy = Taxonomy.of(names)
        self.labels = torch.tensor([taxonomy.labels.index(name) for name in names])
        self.competitions = _numbered([example.competition for example in self.examples])
        shapes = [_shapes(example.features) for example in self.examples]
        self.posed = ["pose" in clip for clip in shapes]
        usable = max(shapes, key=len)
        if not self.can_train("keypoints"):
            usable.pop("pose", None)
        self.config = members.MemberConfig(labels=taxonomy.labels, shapes=usable)

    def rows(self, member: str, among: range) -> list[int]:
        return [row for row in among if self.posed[row] or member not in members.NEED_KEYPOINTS]

    def can_train(self, member: str) -> bool:
        """A member that had keypoints for a few classes only would vote against all the others."""
        if member not in members.NEED_KEYPOINTS:
            return True
        posed = self.labels[self.rows(member, self.training)]
        covered = torch.isin(self.labels[self.training], posed).float().mean().item()
        return len(posed) >= _MIN_CLIPS and covered >= _COVERED_SHARE

    def inputs(self, member: members.StrokeMember, rows: Sequence[int]) -> FeatureDataset[ClipBatch]:
        return FeatureDataset([self.examples[row].features for row in rows], member.inputs)

    def folds(self, rows: list[int]) -> Tensor:
        """Whole competitions, if there are enough of them. A row that is listed twice keeps its fold."""
        competitions = self.competitions[rows]
        return competitions if len(competitions.unique()) >= _MIN_COMPETITIONS else _numbered(rows) % _FOLDS

    def save_held_out(self, log_probs: Tensor, rows: Sequence[int], folder: Path) -> None:
        save_file({"answers": members.with_gaps(log_probs, rows, len(self.examples))}, folder / HELD_OUT)


def train_network(
    name: str, recipe: StrokesRecipe, data: TrainingData, context: TrainContext, out: Path
) -> None:
    """A refit goes on from the measured network, unless the classes or the use of keypoints have changed."""
    dataset, device = StrokeDataset(data), context.device
    settings = getattr(recipe.model, name).training
    rows, held_out = dataset.rows(name, dataset.training), dataset.rows(name, dataset.validation)
    torch.manual_seed(recipe.seed)
    if data.measured and members.saved_config(data.measured / name) == dataset.config:
        backbone = members.saved_backbone(name, recipe, data.measured / name)
        network = members.load_member(name, recipe, data.measured / name)
        assert isinstance(network, StrokeNetwork)
        epochs = math.ceil(settings.epochs * recipe.model.refit_share)
        settings = settings.model_copy(update={"epochs": epochs})
    else:
        weights = members.pretrained(name, recipe)
        backbone = Backbone(weights_folder(weights), with_weights=True) if weights else None
        network = members.build_network(name, recipe, dataset.config, backbone)
        network.to(device).eval().adapt(members.in_batches(dataset.inputs(network, _some(rows)), device))
    network.to(device)

    validation = dataset.inputs(network, held_out)

    def validate() -> float:
        bf16 = device.type == "cpu" and fast_dtype(device) == torch.bfloat16
        truths = dataset.labels[held_out].to(device).split(members.BATCH_SIZE)
        batches = zip(members.in_batches(validation, device), truths, strict=True)
        return torch.cat([network.validation_losses(*each, bf16) for each in batches]).mean().item()

    clips, labels = dataset.inputs(network, rows), dataset.labels[rows]
    with ThreadPoolExecutor(torch.get_num_threads()) as readers:
        objective = network_objective(name, network, clips, labels, device, readers)
        objective = replace(objective, validate=validate if held_out else None)
        train(network, objective, settings, context, recipe.seed)
    if context.is_rank_zero:
        members.save_member(network, dataset.config, backbone, out / name)
        dataset.save_held_out(members.predict_log_proba(network, validation, device), held_out, out / name)


def network_objective(
    name: str,
    network: StrokeNetwork,
    clips: FeatureDataset[ClipBatch],
    labels: Tensor,
    device: torch.device,
    readers: Executor,
) -> Objective[tuple[ClipBatch, Tensor]]:
    """A GPU is fed by several threads, a batch ahead. On a CPU they would only take turns with the step."""
    gpu = device.type == "cuda"

    def load(indices: Sequence[int], rng: SampleRng) -> tuple[ClipBatch, Tensor]:
        loaded = (readers.map if gpu else map)(clips.__getitem__, indices)
        return (_pinned_batch if gpu else default_collate)(list(loaded)), labels[list(indices)]

    def losses(loaded: tuple[ClipBatch, Tensor], rng: SampleRng, bf16: bool) -> Tensor:
        batch, truth = to_device(loaded[0], device), loaded[1].to(device, non_blocking=True)
        return network.training_losses(batch, truth, rng, bf16)

    if not gpu:
        return Objective(len(clips), load, partial(losses, bf16=fast_dtype(device) == torch.bfloat16))
    ways: dict[str, Callable] = {}
    if training_dtype(device) == torch.bfloat16:
        if parts := network.compiled_parts():
            ways["compiled, bf16"] = with_compiled(parts, partial(losses, bf16=True))
        ways["bf16"] = partial(losses, bf16=True)
    fast = FastLosses(f"{name} training", ways, _GRADIENT_TOLERANCE)
    return Objective(len(clips), load, partial(losses, bf16=False), prefetch=True, fast=fast)


def _pinned_batch(clips: list[ClipBatch]) -> ClipBatch:
    """In pinned memory, from which a GPU copies it without holding up the CPU."""
    batch = {}
    for name, first in clips[0].items():
        batch[name] = torch.empty(len(clips), *first.shape, dtype=first.dtype, pin_memory=True)
        torch.stack([clip[name] for clip in clips], out=batch[name])
    return batch


def train_probes(recipe: StrokesRecipe, data: TrainingData, device: torch.device, out: Path) -> None:
    """They learn from the validation clips too, as their calibration leaves out one fold at a time."""
    dataset = StrokeDataset(data)
    for name in filter(dataset.can_train, members.PROBES):
        rows = dataset.rows(name, range(len(dataset.examples)))
        rows = sorted(rows, key=lambda row: dataset.examples[row].date)[-recipe.model.probe_clips :]
        probe = members.build_probe(name, recipe, dataset.config)
        if isinstance(probe.descriptor, PoseDescriptor):
            probe.descriptor.adapt(torch.stack([clip["pose"] for clip in dataset.inputs(probe, _some(rows))]))
        recut = rows[-_CLIPS_TO_RECUT:]
        newest = dataset.inputs(probe, recut)
        parts = (part_of(batch, *part) for part in _PARTS for batch in members.in_batches(newest, device))
        batches = chain(members.in_batches(dataset.inputs(probe, rows), device), parts)
        learnt = rows + recut * len(_PARTS)
        labels, folds = dataset.labels[learnt].to(device), dataset.folds(learnt).to(device)
        shares = torch.where(torch.arange(len(learnt), device=device) < len(rows), 1, _PART_SHARE)
        log_probs = probe.to(device).fit(batches, labels, folds, shares)[: len(rows)]
        members.save_member(probe, dataset.config, None, out / name)
        dataset.save_held_out(log_probs.cpu(), rows, out / name)


def _numbered(values: Sequence[object]) -> Tensor:
    numbers = {value: number for number, value in enumerate(dict.fromkeys(values))}
    return torch.tensor([numbers[value] for value in values])


def _some(rows: list[int]) -> list[int]:
    """A fixed random choice, so that the first few are a fair sample too."""
    return random.Random(0).sample(rows, min(len(rows), _CLIPS_TO_ADAPT_TO))


def _shapes(features: Path) -> dict[str, tuple[int, ...]]:
    """From the file's header alone."""
    with safe_open(features, "numpy") as file:
        return {name: tuple(file.get_slice(name).get_shape()) for name in sorted(file.keys())}
