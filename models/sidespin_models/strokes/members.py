"""The ensemble's members by name: how each is built, asked, and kept in a folder of its own."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, TypeAlias, TypeVar

import torch
from pydantic import BaseModel, ValidationError
from safetensors.torch import load_file, save_file
from torch import Tensor

from sidespin_models.errors import InputError
from sidespin_models.recipe import Pretrained
from sidespin_models.strokes.batches import Batch, moved, stack
from sidespin_models.strokes.descriptors import PoseDescriptor, RegionDescriptor
from sidespin_models.strokes.multi_task import MultiTask
from sidespin_models.strokes.network import Backbone, Network
from sidespin_models.strokes.probes import Probe
from sidespin_models.strokes.settings import StrokesRecipe
from sidespin_models.strokes.super_image import SuperImage
from sidespin_models.strokes.taxonomy import Table
from sidespin_models.strokes.three_classifiers import TemporalHeads, VideoClassifiers
from sidespin_models.training.checkpoint import snapshot
from sidespin_models.training.dataset import FeatureDataset

Member: TypeAlias = Network | Probe
Record = TypeVar("Record", bound=BaseModel)

NETWORKS = ("super_image", "multi_task", "three_classifiers")
PROBES = {"keypoints": "pose", "appearance": "appearance", "arms": "arms"}
"""By name, the feature that each describes."""
NEED_KEYPOINTS = ("multi_task", "keypoints", "arms")

CLIPS_AT_ONCE = 8
_PLAN, _WEIGHTS = "member.json", "weights.safetensors"
_BACKBONE_FILES = ("config.json", "preprocessor_config.json")


class Plan(BaseModel):
    """What decides a member's shape, besides the recipe."""

    format: Literal[1] = 1
    labels: tuple[str, ...]
    shapes: dict[str, tuple[int, ...]]
    """Of one clip's features."""


def pretrained(name: str, recipe: StrokesRecipe) -> Pretrained | None:
    """The published weights that a network starts from."""
    return getattr(getattr(recipe.model, name), "backbone", None)


def build_network(name: str, recipe: StrokesRecipe, plan: Plan, backbone: Backbone | None) -> Network:
    settings, table = getattr(recipe.model, name), Table(plan.labels)
    if name == "multi_task":
        return MultiTask(settings, table, recipe.features.hand_size)
    if backbone is None:
        frames, _, regions, width = plan.shapes["appearance"]
        return TemporalHeads(table, frames, regions * width, settings.width)
    if name == "super_image":
        return SuperImage(settings, table, backbone)
    return VideoClassifiers(table, backbone)


def build_probe(name: str, recipe: StrokesRecipe, plan: Plan) -> Probe:
    feature = PROBES[name]
    filters = recipe.model.pose_filters
    descriptor = PoseDescriptor(filters, recipe.seed) if feature == "pose" else RegionDescriptor()
    width = descriptor(torch.zeros(1, *plan.shapes[feature])).shape[1]
    return Probe(feature, descriptor, width, len(plan.labels))


def save_member(member: Member, plan: Plan, backbone: Backbone | None, folder: Path) -> None:
    """The backbone's configuration is kept too, so that loading needs no download."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _PLAN).write_text(plan.model_dump_json(), encoding="utf-8")
    save_file(snapshot(member.state_dict()), folder / _WEIGHTS)
    for name in _BACKBONE_FILES:
        if backbone and (backbone.folder / name).exists():
            shutil.copyfile(backbone.folder / name, folder / name)


def saved_plan(folder: Path) -> Plan | None:
    return read_record(Plan, folder / _PLAN) if folder.is_dir() else None


def load_member(name: str, recipe: StrokesRecipe, folder: Path) -> Member:
    plan = read_record(Plan, folder / _PLAN)
    member: Member
    if name in PROBES:
        member = build_probe(name, recipe, plan)
    else:
        member = build_network(name, recipe, plan, saved_backbone(name, recipe, folder))
    member.load_state_dict(load_file(folder / _WEIGHTS))
    return member.eval()


def saved_backbone(name: str, recipe: StrokesRecipe, folder: Path) -> Backbone | None:
    return Backbone(folder, with_weights=False) if pretrained(name, recipe) else None


def read_record(kind: type[Record], path: Path) -> Record:
    try:
        return kind.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise InputError(
            f"{path} is damaged, or was written by a newer sidespin. Upgrade sidespin, or train again."
        ) from error


def in_batches(clips: Sequence[Batch] | FeatureDataset[Batch], device: torch.device) -> Iterator[Batch]:
    for start in range(0, len(clips), CLIPS_AT_ONCE):
        indices = range(start, min(start + CLIPS_AT_ONCE, len(clips)))
        yield moved(stack([clips[index] for index in indices]), device)


def ask(member: Member, clips: Sequence[Batch] | FeatureDataset[Batch], device: torch.device) -> Tensor:
    """Log-probabilities `[clips, labels]`, on the CPU, for the member's `inputs`."""
    answers = [member.log_probabilities(batch).cpu() for batch in in_batches(clips, device)]
    return torch.cat([torch.empty(0, member.classes), *answers])


def with_gaps(answers: Tensor, rows: Sequence[int], clips: int) -> Tensor:
    """Put answers in their rows among all clips, with NaN for those that the member did not answer."""
    filled = answers.new_full((clips, answers.shape[1]), torch.nan)
    filled[list(rows)] = answers
    return filled
