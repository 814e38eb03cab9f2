"""Run 02: type and technique from a 3D-CNN over the player and an LSTM over the pose; hand from the hands."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from sidespin_models.encoders.loading import Normalize, resize
from sidespin_models.interface import Features
from sidespin_models.strokes.features import skeleton
from sidespin_models.strokes.features.augmentation import AugmentationParams, ClipBatch, recolour
from sidespin_models.strokes.networks.base import StrokeNetwork, dropout
from sidespin_models.strokes.settings import MultiTaskSettings
from sidespin_models.strokes.taxonomy import Taxonomy
from sidespin_models.training.gradients import SampleRng

_DROPOUT = 0.5
# The LSTM is shown mostly how the joints move about the stance, at about unit size.
_STANCE_SHARE, _POSE_GAIN = 0.8, 3.0


class MultiTask(StrokeNetwork):
    def __init__(self, settings: MultiTaskSettings, taxonomy: Taxonomy, hand_size: int) -> None:
        super().__init__(taxonomy, settings.frames)
        self.size = settings.size
        self.body = Convolutions3d(settings, settings.size, settings.size)
        self.hands = Convolutions3d(settings, hand_size, 2 * hand_size)
        self.lstm = nn.LSTM(2 * skeleton.JOINTS, settings.lstm, batch_first=True)
        self.projection = nn.Linear(settings.lstm, settings.lstm // 2)
        types, hands, techniques = self.decoder.sizes
        shared = settings.units + settings.lstm // 2
        self.type_head = _head([shared, *settings.heads], types)
        self.hand_head = _head([settings.units, *settings.heads], hands)
        self.technique_head = _head([shared, *settings.heads], techniques)

    def inputs(self, features: Features) -> dict[str, Tensor]:
        pose = skeleton.about_torso(torch.from_numpy(features["pose"]))
        return {
            "body": resize(torch.from_numpy(features["body"]), (self.size, self.size)),
            "hands": torch.from_numpy(features["hands"]),
            "pose": _POSE_GAIN * (pose - _STANCE_SHARE * pose.mean(dim=0)),
        }

    def augment(self, batch: ClipBatch, rng: SampleRng) -> ClipBatch:
        params = AugmentationParams.draw(rng)
        across = rng.rand(1, 1, 1, device=batch["pose"].device) < 0.5
        pose = torch.where(across, skeleton.from_opposite_side(batch["pose"]), batch["pose"])
        return {name: recolour(batch[name], params) for name in ("body", "hands")} | {"pose": pose}

    def forward(self, batch: ClipBatch, rng: SampleRng | None) -> list[Tensor]:
        # Under autocast, cuDNN would run the LSTM in fp16, without the loss scaling that this needs.
        with torch.autocast(batch["pose"].device.type, enabled=False):
            states, _ = self.lstm(batch["pose"].flatten(2))
            pose = self.projection(states.mean(dim=1))
        body = self.body(batch["body"])
        # It is dropped whole, so that the heads must also manage with the pose alone.
        shared = torch.cat([body * dropout(torch.ones_like(body[:, :1]), _DROPOUT, rng), pose], dim=1)
        hands = dropout(self.hands(batch["hands"]), _DROPOUT, rng)
        return [self.type_head(shared), self.hand_head(hands), self.technique_head(shared)]

    def compiled_parts(self) -> list[nn.Module]:
        return [self.body, self.hands]


class Convolutions3d(nn.Module):
    """Three blocks of 3x3x3 convolution, ReLU and 2x2x2 pooling, then one dense layer."""

    def __init__(self, settings: MultiTaskSettings, height: int, width: int) -> None:
        super().__init__()
        self.pixels = Normalize()
        self.blocks = nn.Sequential()
        for before, after in pairwise([3, *settings.channels]):
            # Pooling before the ReLU gives the same result, for an eighth of the ReLU's work.
            self.blocks.extend([nn.Conv3d(before, after, 3, padding=1), nn.MaxPool3d(2), nn.ReLU()])
        self.blocks.to(memory_format=torch.channels_last_3d)
        cells = (settings.frames // 8) * (height // 8) * (width // 8)
        self.dense = nn.Linear(cells * settings.channels[-1], settings.units)

    def forward(self, clips: Tensor) -> Tensor:
        """`[batch, frames, height, width, 3]` to `[batch, units]`."""
        return self.dense(self.blocks(self.pixels(clips).movedim(-1, 1)).flatten(1)).relu()


def _head(widths: Sequence[int], classes: int) -> nn.Sequential:
    hidden = [layer for sizes in pairwise(widths) for layer in (nn.Linear(*sizes), nn.ReLU())]
    return nn.Sequential(*hidden, nn.Linear(widths[-1], classes))
