"""Trains members. Each leaves its answers on clips that it did not learn from, for the blend."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional

from sidespin_models.encoders.weights import weights_folder
from sidespin_models.interface import Example, TrainingData
from sidespin_models.strokes import members
from sidespin_models.strokes.batches import Batch, moved, stack
from sidespin_models.strokes.descriptors import PoseDescriptor
from sidespin_models.strokes.network import Backbone, Network
from sidespin_models.strokes.settings import StrokesRecipe
from sidespin_models.strokes.taxonomy import Table
from sidespin_models.training.context import TrainContext
from sidespin_models.training.dataset import FeatureDataset
from sidespin_models.training.dice import Dice
from sidespin_models.training.loop import Task, train

HELD_OUT = "held_out.safetensors"

_FEWEST_CLIPS, _FEWEST_COMPETITIONS, _FOLDS = 4, 3, 5
_COVERED_SHARE = 0.9
_POSES_TO_ADAPT_TO = 256


class Syllabus:
    """A lesson's clips in one list, training clips first, with what each member can learn from."""

    def __init__(self, lesson: TrainingData) -> None:
        self.examples: list[Example] = [*lesson.train, *lesson.validation]
        self.training = range(len(lesson.train))
        self.validation = range(len(lesson.train), len(self.examples))
        names = [example.targets["label"] for example in self.examples]
        table = Table.of(names)
        self.labels = torch.tensor([table.labels.index(name) for name in names])
        shapes = [_shapes(example.features) for example in self.examples]
        self.posed = ["pose" in clip for clip in shapes]
        self.plan = members.Plan(labels=table.labels, shapes=max(shapes, key=len))

    def rows(self, member: str, among: range) -> list[int]:
        return [row for row in among if self.posed[row] or member not in members.NEED_KEYPOINTS]

    def can_teach(self, member: str) -> bool:
        """A member that had keypoints for a few classes only would vote against all the others."""
        if member not in members.NEED_KEYPOINTS:
            return True
        posed = self.labels[self.rows(member, self.training)]
        covered = torch.isin(self.labels[self.training], posed).float().mean().item()
        return len(posed) >= _FEWEST_CLIPS and covered >= _COVERED_SHARE

    def shelf(self, member: members.Member, rows: Sequence[int]) -> FeatureDataset[Batch]:
        return FeatureDataset([self.examples[row].features for row in rows], member.inputs)

    def folds(self, rows: Sequence[int]) -> Tensor:
        """Whole competitions, if there are enough of them."""
        competitions = [self.examples[row].competition for row in rows]
        numbers = {name: number for number, name in enumerate(dict.fromkeys(competitions))}
        if len(numbers) < _FEWEST_COMPETITIONS:
            return torch.arange(len(rows)) % _FOLDS
        return torch.tensor([numbers[name] for name in competitions])

    def save_held_out(self, answers: Tensor, rows: Sequence[int], folder: Path) -> None:
        save_file({"answers": members.with_gaps(answers, rows, len(self.examples))}, folder / HELD_OUT)


def teach_network(
    name: str, recipe: StrokesRecipe, lesson: TrainingData, session: TrainContext, out: Path
) -> None:
    """A refit goes on from the measured network, unless the classes have changed."""
    syllabus, device = Syllabus(lesson), session.device
    settings = getattr(recipe.model, name).training
    torch.manual_seed(recipe.seed)
    earlier = lesson.measured and members.saved_plan(lesson.measured / name)
    if lesson.measured and earlier and earlier.labels == syllabus.plan.labels:
        backbone = members.saved_backbone(name, recipe, lesson.measured / name)
        network = members.load_member(name, recipe, lesson.measured / name)
        assert isinstance(network, Network)
        epochs = math.ceil(settings.epochs * recipe.model.refit_share)
        settings = settings.model_copy(update={"epochs": epochs})
    else:
        weights = members.pretrained(name, recipe)
        backbone = Backbone(weights_folder(weights), with_weights=True) if weights else None
        network = members.build_network(name, recipe, syllabus.plan, backbone)
    network.place(device)

    rows, held_out = syllabus.rows(name, syllabus.training), syllabus.rows(name, syllabus.validation)
    validation = syllabus.shelf(network, held_out)

    def validate() -> float:
        answers = members.ask(network, validation, device)
        return functional.nll_loss(answers, syllabus.labels[held_out]).item()

    with ThreadPoolExecutor(torch.get_num_threads()) as readers:
        task = training_task(network, syllabus.shelf(network, rows), syllabus.labels[rows], device, readers)
        train(network, replace(task, validate=validate) if held_out else task, settings, session, recipe.seed)
    if session.is_rank_zero:
        members.save_member(network, syllabus.plan, backbone, out / name)
        syllabus.save_held_out(members.ask(network, validation, device), held_out, out / name)


def training_task(
    network: Network, clips: FeatureDataset[Batch], labels: Tensor, device: torch.device, readers: Executor
) -> Task[tuple[Batch, Tensor]]:
    """A GPU is fed by several threads, a batch ahead. On a CPU they would only take turns with the step."""
    gpu = device.type == "cuda"

    def load(indices: Sequence[int], dice: Dice) -> tuple[Batch, Tensor]:
        loaded = (readers.map if gpu else map)(clips.__getitem__, indices)
        return stack(list(loaded)), labels[list(indices)]

    def losses(loaded: tuple[Batch, Tensor], dice: Dice) -> Tensor:
        return network.training_losses(moved(loaded[0], device), loaded[1].to(device), dice)

    return Task(len(clips), load, losses, prefetch=gpu)


def teach_probes(recipe: StrokesRecipe, lesson: TrainingData, device: torch.device, out: Path) -> None:
    """They learn from the validation clips too, as their calibration leaves out one fold at a time."""
    syllabus = Syllabus(lesson)
    for name in filter(syllabus.can_teach, members.PROBES):
        rows = syllabus.rows(name, range(len(syllabus.examples)))
        rows = sorted(rows, key=lambda row: syllabus.examples[row].date)[-recipe.model.probe_clips :]
        probe = members.build_probe(name, recipe, syllabus.plan)
        clips = syllabus.shelf(probe, rows)
        if isinstance(probe.descriptor, PoseDescriptor):
            some = range(0, len(rows), math.ceil(len(rows) / _POSES_TO_ADAPT_TO))
            probe.descriptor.adapt(torch.stack([clips[index]["pose"] for index in some]))
        labels, folds = syllabus.labels[rows].to(device), syllabus.folds(rows).to(device)
        answers = probe.to(device).fit(members.in_batches(clips, device), labels, folds)
        members.save_member(probe, syllabus.plan, None, out / name)
        syllabus.save_held_out(answers.cpu(), rows, out / name)


def _shapes(features: Path) -> dict[str, tuple[int, ...]]:
    """From the file's header alone."""
    with safe_open(features, "numpy") as file:
        return {name: tuple(file.get_slice(name).get_shape()) for name in sorted(file.keys())}
