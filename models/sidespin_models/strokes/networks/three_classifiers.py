"""Run 05: one video classifier each for type, hand and technique. They share no trained weights."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional

from sidespin_models.encoders.loading import Normalize, load_transformer, model_type, preprocessing, resize
from sidespin_models.errors import InputError
from sidespin_models.interface import Features
from sidespin_models.strokes.features.augmentation import AugmentationParams, ClipBatch, rand_augment
from sidespin_models.strokes.networks.base import Backbone, StrokeNetwork, dropout
from sidespin_models.strokes.networks.probes import without_venue
from sidespin_models.strokes.taxonomy import PARTS, Taxonomy
from sidespin_models.training.gradients import SampleRng

_DROPOUT = 0.3


class VideoClassifiers(StrokeNetwork):
    """Each is a Kinetics-pretrained VideoMAE, trained further."""

    phases = (0.25, 0.75)

    def __init__(self, taxonomy: Taxonomy, backbone: Backbone) -> None:
        from transformers import AutoConfig, AutoModel

        if (kind := model_type(backbone.folder)) != "videomae":
            raise InputError(
                f"The backbone of three_classifiers is a {kind} model. Name a VideoMAE, or null."
            )
        config = AutoConfig.from_pretrained(backbone.folder)
        super().__init__(taxonomy, config.num_frames)
        self.size = config.image_size
        self.pixels = Normalize.published(preprocessing(backbone.folder))
        trunk = load_transformer(backbone.folder) if backbone.with_weights else AutoModel.from_config(config)
        trunk = trunk.float().requires_grad_(True)
        self.classifiers = nn.ModuleDict(
            {
                f"of_{part}": _VideoClassifier(copy.deepcopy(trunk), config.hidden_size, values)
                for part, values in zip(PARTS, self.decoder.sizes, strict=True)
                if values > 1
            }
        )

    def inputs(self, features: Features) -> dict[str, Tensor]:
        return {"body": resize(torch.from_numpy(features["body"]), (self.size, self.size))}

    def augment(self, batch: ClipBatch, rng: SampleRng) -> ClipBatch:
        return {"body": rand_augment(batch["body"], AugmentationParams.draw(rng, operations=2, magnitude=7))}

    def forward(self, batch: ClipBatch, rng: SampleRng | None) -> list[Tensor]:
        pixels = self.pixels(batch["body"]).movedim(-1, 2)
        logits = {name: classifier(pixels) for name, classifier in self.classifiers.items()}
        return [logits.get(f"of_{part}", pixels.new_zeros(len(pixels), 1)) for part in PARTS]

    def compiled_parts(self) -> list[nn.Module]:
        """All the layers share one piece of compiled code, which is made far sooner than a whole trunk's."""
        layers = (f"{name}.trunk.encoder.layer" for name in self.classifiers)
        return [layer for name in layers for layer in self.classifiers.get_submodule(name).children()]


class _VideoClassifier(nn.Module):
    def __init__(self, trunk: nn.Module, width: int, classes: int) -> None:
        super().__init__()
        self.trunk = trunk
        # transformers keeps this table on the CPU, and would wait for a copy of it at every call.
        embeddings = trunk.get_submodule("embeddings")
        embeddings.register_buffer("position_embeddings", vars(embeddings).pop("position_embeddings"), False)
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, classes))

    def forward(self, pixels: Tensor) -> Tensor:
        return self.head(self.trunk(pixels).last_hidden_state.mean(dim=1))


class TemporalHeads(StrokeNetwork):
    """Each is a projection, a convolution over time and pooling, on the frozen encoder's frames.

    The three lie side by side in the same layers, which keeps them apart and saves two thirds of the calls.
    """

    def __init__(self, taxonomy: Taxonomy, frames: int, encoded_width: int, width: int) -> None:
        super().__init__(taxonomy, frames)
        count = len(PARTS)
        self.projections = nn.Linear(encoded_width, count * width)
        self.positions = nn.Parameter(torch.zeros(frames, count * width))
        self.convolutions = nn.Conv1d(count * width, count * width, 3, padding=1, groups=count)
        self.heads = nn.ModuleList(nn.Linear(2 * width, values) for values in self.decoder.sizes)

    def inputs(self, features: Features) -> dict[str, Tensor]:
        frames = without_venue(torch.from_numpy(features["appearance"]), time_axis=0)
        return {"appearance": functional.layer_norm(frames, frames.shape[-1:]).flatten(-2)}

    def forward(self, batch: ClipBatch, rng: SampleRng | None) -> list[Tensor]:
        frames = batch["appearance"][:, :, 0]
        frames = frames * dropout(torch.ones_like(frames[:, :1]), _DROPOUT, rng)
        hidden = functional.gelu(self.projections(frames) + self.positions).mT
        hidden = functional.gelu(hidden + self.convolutions(hidden)).unflatten(1, (len(PARTS), -1))
        pooled = torch.cat([hidden.mean(dim=3), hidden.amax(dim=3)], dim=2)
        return [head(each) for head, each in zip(self.heads, pooled.unbind(1), strict=True)]
