"""Run 01: a clip's frames are tiled into one picture, which an image network classifies."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Self

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from sidespin_models.encoders.loading import TIMM, Normalize, fold_batch_norms, model_type, resize
from sidespin_models.encoders.trace_cache import traced
from sidespin_models.encoders.weights import content_hash
from sidespin_models.errors import InputError
from sidespin_models.interface import Features
from sidespin_models.players.detection import boxes_around
from sidespin_models.strokes.features import skeleton
from sidespin_models.strokes.features.augmentation import AugmentationParams, ClipBatch, rand_augment, warp
from sidespin_models.strokes.features.detection import Framing
from sidespin_models.strokes.features.movement import drawn, what_moves
from sidespin_models.strokes.networks.base import LEFT_HANDED_SHARE, Backbone, StrokeNetwork
from sidespin_models.strokes.settings import SuperImageSettings
from sidespin_models.strokes.taxonomy import Taxonomy
from sidespin_models.training.gradients import SampleRng

_CELLS = 4
_MARGIN = 0.14
_LOST_SHARE = 0.1
_BATCHES = 8
# In shares of white: the grey of what is still, and the contrast of what moves with a skeleton and without.
_STILL, _FAINT, _CLEAR = 0.25, 0.02, 0.15
_PIXELS_PER_HEIGHT, _OUT_OF_SIGHT = 1000, 10.0


class SuperImage(StrokeNetwork):
    """The paper's form: frames as they were filmed, and global pooling."""

    phases = (0.25, 0.75)

    def __init__(self, settings: SuperImageSettings, taxonomy: Taxonomy, backbone: Backbone) -> None:
        super().__init__(taxonomy, settings.grid**2)
        self.settings = settings
        self.trunk: nn.Module
        if backbone.final_weights:
            self.trunk, self.pixels = _TracedTrunk(settings, backbone, backbone.final_weights), Normalize()
            blank = torch.zeros(1, settings.grid**2, settings.tile, settings.tile, 3)
            self.width: int = self.maps(blank).shape[1]
        else:
            self.trunk, self.pixels, self.width = _resnet(settings, backbone)
        self.head: nn.Module = nn.Sequential(nn.LayerNorm(self.width), nn.Linear(self.width, self.classes))

    def train(self, mode: bool = True) -> Self:
        """Batch norms keep their pretrained statistics, so that no clip's loss depends on another clip."""
        super().train(mode)
        self.trunk.eval()
        return self

    def inputs(self, features: Features) -> dict[str, Tensor]:
        return {"body": resize(torch.from_numpy(features["body"]), (self.settings.tile, self.settings.tile))}

    def augment(self, batch: ClipBatch, rng: SampleRng) -> ClipBatch:
        params = AugmentationParams.draw(rng, self.settings.operations, self.settings.magnitude)
        return {"body": rand_augment(batch["body"], params)}

    def forward(self, batch: ClipBatch, rng: SampleRng | None) -> list[Tensor]:
        return [self.head(self.maps(batch["body"]).mean(dim=(2, 3)))]

    def maps(self, tiles: Tensor) -> Tensor:
        """`[batch, frames, tile, tile, 3]` to the ResNet's `[batch, width, down, across]`."""
        return self.trunk(tiled(self.pixels(tiles), self.settings.grid).permute(0, 3, 1, 2))

    def loss(self, logits: list[Tensor], labels: Tensor) -> Tensor:
        """The focal loss, which spends little on clips that are already right."""
        truth = self.decode(logits).gather(1, labels[:, None])[:, 0]
        return -((1 - truth.exp()).clamp(min=1e-6) ** self.settings.focus) * truth

    def decode(self, logits: list[Tensor]) -> Tensor:
        return logits[0].log_softmax(dim=1)

    def compiled_parts(self) -> list[nn.Module]:
        return [self.trunk]


class AdaptedSuperImage(SuperImage):
    """A tile shows the skeleton over what moves, and the pooling keeps where and when something was seen."""

    mirrored_share = LEFT_HANDED_SHARE
    centre: Tensor

    def __init__(
        self, settings: SuperImageSettings, taxonomy: Taxonomy, backbone: Backbone, with_skeleton: bool
    ) -> None:
        super().__init__(settings, taxonomy, backbone)
        self.with_skeleton = with_skeleton
        self.places = settings.grid * _CELLS**2
        self.register_buffer("centre", torch.zeros(self.width, self.places))
        self.head = nn.Linear(self.width * self.places, self.classes)

    def inputs(self, features: Features) -> dict[str, Tensor]:
        """The middle of the crop, and the `pose` from -1 to 1 across that. Without keypoints it is NaN."""
        frames, side = features["body"].shape[:2]
        margin = round(side * _MARGIN)
        inputs = super().inputs({"body": features["body"][:, margin:-margin, margin:-margin]})
        if "pose" not in features or not self.with_skeleton:
            return inputs | {"pose": torch.full((frames, skeleton.JOINTS, 2), torch.nan)}
        pose = features["pose"] * _PIXELS_PER_HEIGHT
        framing = Framing.around(boxes_around(pose), _PIXELS_PER_HEIGHT)
        within = (pose - framing.centres[:, None]) / (framing.side * (0.5 - margin / side))
        return inputs | {"pose": torch.tensor(within, dtype=torch.float32)}

    @torch.no_grad()
    def adapt(self, batches: Iterable[ClipBatch]) -> None:
        """Most of a feature is the same for all clips. Left in, it would slow the head's learning."""
        pooled = [self._pooled(view) for batch in islice(batches, _BATCHES) for view in self.views(batch)]
        self.centre = torch.cat(pooled).mean(dim=0)

    def augment(self, batch: ClipBatch, rng: SampleRng) -> ClipBatch:
        """Some clips lose their skeleton, so that the network knows how little it can tell of such a clip.

        Colours name the limbs here, so of RandAugment's operations only the geometric ones act.
        """
        lost, across = rng.rand(2, 1, 1, 1).to(batch["pose"].device).unbind(1)
        tiles = self.tiles(batch | {"pose": batch["pose"].masked_fill(lost < _LOST_SHARE, torch.nan)})
        params = AugmentationParams.draw(rng, self.settings.operations, self.settings.magnitude)
        return {"body": warp(torch.where(across[..., None] < 0.5, tiles.flip(3), tiles), params)}

    def views(self, batch: ClipBatch) -> list[ClipBatch]:
        """The second sub-clip is shown as from the opposite side, where a right arm stays red."""
        first, second = map(self.tiles, super().views(batch))
        return [{"body": first}, {"body": second.flip(3)}]

    def forward(self, batch: ClipBatch, rng: SampleRng | None) -> list[Tensor]:
        features = functional.layer_norm(self._pooled(batch) - self.centre, self.centre.shape)
        # Divided so, the head learns at the rate that it would after global pooling.
        return [self.head(features.flatten(1) / self.places)]

    def _pooled(self, batch: ClipBatch) -> Tensor:
        """`[batch, width, places]`: each cell's peak along a row of tiles, which is a phase of the stroke."""
        cells = functional.adaptive_avg_pool2d(self.maps(batch["body"]).float(), self.settings.grid * _CELLS)
        return cells.unflatten(3, (-1, _CELLS)).amax(dim=3).flatten(2)

    def tiles(self, batch: ClipBatch) -> Tensor:
        """`[batch, frames, tile, tile, 3]`, from 0 to 255."""
        contrast = torch.where(batch["pose"][:, :, :1, :1, None].isnan(), _CLEAR, _FAINT)
        skeletons = drawn(batch["pose"].nan_to_num(_OUT_OF_SIGHT), self.settings.tile)
        return 255 * (_STILL + contrast * what_moves(batch["body"]) + skeletons).clamp(0, 1)


def _resnet(settings: SuperImageSettings, backbone: Backbone) -> tuple[nn.Module, Normalize, int]:
    """Its first stages, how it wants its pixels, and the width of its output."""
    import timm  # It takes a second, which only a model with this member should cost.

    resnet = None
    if model_type(backbone.folder) == TIMM:
        resnet = timm.create_model(f"local-dir:{backbone.folder}", pretrained=backbone.with_weights)
    if not isinstance(resnet, timm.models.ResNet):
        raise InputError(f"{settings.backbone.name} is not a timm ResNet, which the super image needs.")
    stem: nn.Module = nn.Sequential(resnet.conv1, resnet.bn1, resnet.act1, resnet.maxpool)
    stages = [resnet.layer1, resnet.layer2, resnet.layer3, resnet.layer4][: settings.stages]
    if frozen := settings.frozen_stages:
        stem = fold_batch_norms(nn.Sequential(stem, *stages[:frozen]))
    trunk = nn.Sequential(stem, *stages[frozen:]).to(memory_format=torch.channels_last)
    pixels = Normalize(resnet.pretrained_cfg["mean"], resnet.pretrained_cfg["std"])
    return trunk, pixels, resnet.feature_info[settings.stages]["num_chs"]


class _TracedTrunk(nn.Module):
    """A trained trunk that needs timm only the first time that a machine loads it."""

    def __init__(self, settings: SuperImageSettings, backbone: Backbone, weights: Path) -> None:
        super().__init__()

        def load() -> nn.Module:
            holder = nn.ModuleDict({"trunk": _resnet(settings, backbone)[0]})
            saved = load_file(weights)
            holder.load_state_dict({name: saved[name] for name in saved if name.startswith("trunk.")})
            return holder["trunk"].eval()

        self._run = traced(load, torch.device("cpu"), settings, content_hash(backbone.folder))

    def forward(self, pictures: Tensor) -> Tensor:
        return self._run(pictures)

    def _load_from_state_dict(self, *_: object, **__: object) -> None:
        """It has its weights already."""


def tiled(clips: Tensor, grid: int) -> Tensor:
    """`[batch, grid * grid, side, side, 3]` to `[batch, grid * side, grid * side, 3]`, in reading order."""
    return clips.unflatten(1, (grid, grid)).transpose(2, 3).flatten(3, 4).flatten(1, 2)
