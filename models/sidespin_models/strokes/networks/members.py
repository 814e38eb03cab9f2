"""The ensemble's members by name: how each is built, run, and kept in a folder of its own."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, TypeAlias, TypeVar

import torch
from pydantic import BaseModel, ValidationError
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.utils.data import default_collate

from sidespin_models.errors import InputError
from sidespin_models.recipe import Pretrained
from sidespin_models.strokes.features.augmentation import ClipBatch, to_device
from sidespin_models.strokes.networks.base import Backbone, StrokeNetwork
from sidespin_models.strokes.networks.multi_task import AdaptedMultiTask, MultiTask
from sidespin_models.strokes.networks.probes import LinearProbe, PoseDescriptor, RegionDescriptor
from sidespin_models.strokes.networks.super_image import AdaptedSuperImage, SuperImage
from sidespin_models.strokes.networks.three_classifiers import TemporalHeads, VideoClassifiers
from sidespin_models.strokes.settings import StrokesRecipe
from sidespin_models.strokes.taxonomy import Taxonomy
from sidespin_models.training.dataset import FeatureDataset
from sidespin_models.training.trainer import snapshot

StrokeMember: TypeAlias = StrokeNetwork | LinearProbe
ConfigT = TypeVar("ConfigT", bound=BaseModel)

NETWORKS = ("super_image", "multi_task", "three_classifiers")
PROBES = {"keypoints": "pose", "appearance": "appearance", "arms": "arms"}
"""By name, the feature that each describes."""
NEED_KEYPOINTS = ("multi_task", "keypoints", "arms")

BATCH_SIZE = 8
_CONFIG, _WEIGHTS = "member.json", "weights.safetensors"
_BACKBONE_FILES = ("config.json", "preprocessor_config.json")


class MemberConfig(BaseModel):
    """What decides a member's shape, besides the recipe."""

    format: Literal[1] = 1
    labels: tuple[str, ...]
    shapes: dict[str, tuple[int, ...]]
    """Of one clip's features. `pose` is missing if too few training clips had keypoints."""


def pretrained(name: str, recipe: StrokesRecipe) -> Pretrained | None:
    """The published weights that a network starts from."""
    return getattr(getattr(recipe.model, name), "backbone", None)


def build_network(
    name: str, recipe: StrokesRecipe, config: MemberConfig, backbone: Backbone | None
) -> StrokeNetwork:
    settings, taxonomy = getattr(recipe.model, name), Taxonomy(config.labels)
    if name == "multi_task" and settings.design == "adapted":
        return AdaptedMultiTask(settings, taxonomy)
    if name == "multi_task":
        return MultiTask(settings, taxonomy, recipe.features.hand_size)
    if backbone is None:
        frames, _, regions, width = config.shapes["appearance"]
        return TemporalHeads(taxonomy, frames, regions * width, settings.width)
    if name == "super_image" and settings.design == "adapted":
        return AdaptedSuperImage(settings, taxonomy, backbone, with_skeleton="pose" in config.shapes)
    if name == "super_image":
        return SuperImage(settings, taxonomy, backbone)
    return VideoClassifiers(taxonomy, backbone)


def build_probe(name: str, recipe: StrokesRecipe, config: MemberConfig) -> LinearProbe:
    feature = PROBES[name]
    filters = recipe.model.pose_filters
    descriptor = PoseDescriptor(filters, recipe.seed) if feature == "pose" else RegionDescriptor()
    width = descriptor(torch.zeros(1, *config.shapes[feature])).shape[1]
    return LinearProbe(feature, descriptor, width, len(config.labels))


def save_member(member: StrokeMember, config: MemberConfig, backbone: Backbone | None, folder: Path) -> None:
    """The backbone's configuration is kept too, so that loading needs no download."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _CONFIG).write_text(config.model_dump_json(), encoding="utf-8")
    save_file(snapshot(member.state_dict()), folder / _WEIGHTS)
    for name in _BACKBONE_FILES:
        if backbone and (backbone.folder / name).exists():
            shutil.copyfile(backbone.folder / name, folder / name)


def saved_config(folder: Path) -> MemberConfig | None:
    return read_config(MemberConfig, folder / _CONFIG) if folder.is_dir() else None


def load_member(name: str, recipe: StrokesRecipe, folder: Path, final: bool = False) -> StrokeMember:
    """A `final` member only predicts, and on the CPU."""
    config = read_config(MemberConfig, folder / _CONFIG)
    member: StrokeMember
    if name in PROBES:
        member = build_probe(name, recipe, config)
    else:
        member = build_network(name, recipe, config, saved_backbone(name, recipe, folder, final))
    member.load_state_dict(load_file(folder / _WEIGHTS))
    return member.eval()


def saved_backbone(name: str, recipe: StrokesRecipe, folder: Path, final: bool = False) -> Backbone | None:
    if not pretrained(name, recipe):
        return None
    return Backbone(folder, with_weights=False, final_weights=folder / _WEIGHTS if final else None)


def read_config(kind: type[ConfigT], path: Path) -> ConfigT:
    try:
        return kind.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise InputError(
            f"{path} is damaged, or was written by a newer sidespin. Upgrade sidespin, or train again."
        ) from error


def in_batches(
    clips: Sequence[ClipBatch] | FeatureDataset[ClipBatch], device: torch.device
) -> Iterator[ClipBatch]:
    for start in range(0, len(clips), BATCH_SIZE):
        indices = range(start, min(start + BATCH_SIZE, len(clips)))
        yield to_device(default_collate([clips[index] for index in indices]), device)


def predict_log_proba(
    member: StrokeMember, clips: Sequence[ClipBatch] | FeatureDataset[ClipBatch], device: torch.device
) -> Tensor:
    """Log-probabilities `[clips, labels]`, on the CPU, for the member's `inputs`."""
    log_probs = [member.log_probabilities(batch).cpu() for batch in in_batches(clips, device)]
    return torch.cat([torch.empty(0, member.classes), *log_probs])


def with_gaps(log_probs: Tensor, rows: Sequence[int], clips: int) -> Tensor:
    """Put outputs in their rows among all clips, with NaN for those that the member did not answer."""
    filled = log_probs.new_full((clips, log_probs.shape[1]), torch.nan)
    filled[list(rows)] = log_probs
    return filled
