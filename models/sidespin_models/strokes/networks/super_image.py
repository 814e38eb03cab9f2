"""Run 01: a clip's frames are tiled into one picture, which an image network classifies."""

from typing import Self

import torch
from torch import Tensor, nn

from sidespin_models.encoders.loading import TIMM, Normalize, fold_batch_norms, model_type, resize
from sidespin_models.errors import InputError
from sidespin_models.interface import Features
from sidespin_models.strokes.features.augmentation import AugmentationParams, ClipBatch, rand_augment
from sidespin_models.strokes.networks.base import Backbone, StrokeNetwork
from sidespin_models.strokes.settings import SuperImageSettings
from sidespin_models.strokes.taxonomy import Taxonomy
from sidespin_models.training.gradients import SampleRng


class SuperImage(StrokeNetwork):
    phases = (0.25, 0.75)

    def __init__(self, settings: SuperImageSettings, taxonomy: Taxonomy, backbone: Backbone) -> None:
        super().__init__(taxonomy, settings.grid**2)
        import timm  # It takes a second, which only a model with this member should cost.

        self.settings = settings
        resnet = None
        if model_type(backbone.folder) == TIMM:
            resnet = timm.create_model(f"local-dir:{backbone.folder}", pretrained=backbone.with_weights)
        if not isinstance(resnet, timm.models.ResNet):
            raise InputError(f"{settings.backbone.name} is not a timm ResNet, which the super image needs.")
        stem: nn.Module = nn.Sequential(resnet.conv1, resnet.bn1, resnet.act1, resnet.maxpool)
        stages = [resnet.layer1, resnet.layer2, resnet.layer3, resnet.layer4][: settings.stages]
        self.pixels = Normalize(resnet.pretrained_cfg["mean"], resnet.pretrained_cfg["std"])
        if frozen := settings.frozen_stages:
            stem = fold_batch_norms(nn.Sequential(stem, *stages[:frozen]))
        self.trunk = nn.Sequential(stem, *stages[frozen:]).to(memory_format=torch.channels_last)
        width = resnet.feature_info[settings.stages]["num_chs"]
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, len(taxonomy.labels)))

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
        pictures = tiled(self.pixels(batch["body"]), self.settings.grid).permute(0, 3, 1, 2)
        return [self.head(self.trunk(pictures).mean(dim=(2, 3)))]

    def loss(self, logits: list[Tensor], labels: Tensor) -> Tensor:
        """The focal loss, which spends little on clips that are already right."""
        truth = self.decode(logits).gather(1, labels[:, None])[:, 0]
        return -((1 - truth.exp()).clamp(min=1e-6) ** self.settings.focus) * truth

    def decode(self, logits: list[Tensor]) -> Tensor:
        return logits[0].log_softmax(dim=1)

    def compiled_parts(self) -> list[nn.Module]:
        return [self.trunk]


def tiled(clips: Tensor, grid: int) -> Tensor:
    """`[batch, grid * grid, side, side, 3]` to `[batch, grid * side, grid * side, 3]`, in reading order."""
    return clips.unflatten(1, (grid, grid)).transpose(2, 3).flatten(3, 4).flatten(1, 2)
