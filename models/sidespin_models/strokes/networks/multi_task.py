"""Run 02: a head per label part, on 3D-CNNs over the player and the hands, and an LSTM over the pose."""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from sidespin_models.encoders.loading import Normalize, resize
from sidespin_models.interface import Features
from sidespin_models.strokes.features import skeleton
from sidespin_models.strokes.features.augmentation import AugmentationParams, ClipBatch, recolour
from sidespin_models.strokes.features.movement import PoseSignals, what_moves
from sidespin_models.strokes.networks.base import LEFT_HANDED_SHARE, StrokeNetwork, dropout
from sidespin_models.strokes.settings import MultiTaskSettings
from sidespin_models.strokes.taxonomy import Taxonomy
from sidespin_models.training.gradients import SampleRng

_DROPOUT = 0.5
# The LSTM is shown mostly how the joints move about the stance, at about unit size.
_STANCE_SHARE, _POSE_GAIN = 0.8, 3.0
_SIGNAL_DROPOUT, _POSE_DROPOUT = 0.2, 0.3
_POSE_MOMENTS = 64
# How far a camera in another place stretches and shears a pose.
_DISTORTION = torch.tensor([[0.3, 0.1], [0.1, 0.1]])
_PICTURE_GAIN = 0.1
_SMOOTHING = 0.1


class MultiTask(StrokeNetwork):
    """The paper's form, in which the hand is told from the hand crops alone."""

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


class AdaptedMultiTask(StrokeNetwork):
    """Every head sees the pose, and the 3D-CNNs see only what moves."""

    most_trimmed = 0.3
    mirrored_share = LEFT_HANDED_SHARE

    def __init__(self, settings: MultiTaskSettings, taxonomy: Taxonomy) -> None:
        super().__init__(taxonomy, settings.frames)
        self.size, hand_size = settings.size, max(settings.size // 2, 8)
        self.hands_size = (hand_size, 2 * hand_size)
        self.body = Convolutions3d(settings, self.size, self.size, what_moves)
        self.hands = Convolutions3d(settings, *self.hands_size, what_moves)
        self.pose = PoseLstm(settings.lstm)
        widths = [settings.units + self.pose.width, *settings.heads]
        self.type_head, self.hand_head, self.technique_head = (_head(widths, n) for n in self.decoder.sizes)

    def inputs(self, features: Features) -> dict[str, Tensor]:
        # With moments in between, a trimmed clip has no repeated poses, which would look like stops.
        joints = torch.from_numpy(features["pose"]).flatten(1).T
        joints = functional.interpolate(joints[None], _POSE_MOMENTS, mode="linear")[0]
        return {
            "body": resize(torch.from_numpy(features["body"]), (self.size, self.size)),
            "hands": resize(torch.from_numpy(features["hands"]), self.hands_size),
            "pose": joints.T.reshape(_POSE_MOMENTS, skeleton.JOINTS, 2),
        }

    def adapt(self, batches: Iterable[ClipBatch]) -> None:
        self.pose.adapt(torch.cat([self.views(batch)[0]["pose"] for batch in batches]))

    def augment(self, batch: ClipBatch, rng: SampleRng) -> ClipBatch:
        """The pose as another camera would see it. Colours mean nothing to `what_moves`."""
        camera = torch.eye(2) + _DISTORTION * (2 * rng.rand(1, 2, 2) - 1)
        camera[..., 0] *= torch.where(rng.rand(1, 1) < 0.5, -1, 1)  # From the opposite side.
        return batch | {"pose": batch["pose"] @ camera.to(batch["pose"].device)}

    def views(self, batch: ClipBatch) -> list[ClipBatch]:
        [view] = super().views(batch)
        return [view, view | {"pose": skeleton.from_opposite_side(view["pose"])}]

    def forward(self, batch: ClipBatch, rng: SampleRng | None) -> list[Tensor]:
        # Under autocast, cuDNN would run the LSTM in fp16, without the loss scaling that this needs.
        with torch.autocast(batch["pose"].device.type, enabled=False):
            pose = self.pose(batch["pose"], rng)
        # The pictures start faint and are often dropped, so that the heads learn from the pose first.
        kept = _PICTURE_GAIN * dropout(torch.ones_like(pose[:, :1]), _DROPOUT, rng)
        shared = torch.cat([kept * self.body(batch["body"]), pose], dim=1)
        hands = torch.cat([kept * self.hands(batch["hands"]), pose], dim=1)
        return [self.type_head(shared), self.hand_head(hands), self.technique_head(shared)]

    def loss(self, logits: list[Tensor], labels: Tensor) -> Tensor:
        return self.decoder.losses(logits, labels, _SMOOTHING)

    def compiled_parts(self) -> list[nn.Module]:
        return [self.body, self.hands]


class PoseLstm(PoseSignals):
    """A convolution over time and an LSTM. Both are pooled, so a stroke may come early or late."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.convolution = nn.Conv1d(self.count, width, 3, padding=1)
        self.lstm = nn.LSTM(width, width // 2, batch_first=True)
        self.width = 2 * (width + width // 2)
        self.norm = nn.LayerNorm(self.width)

    def forward(self, poses: Tensor, rng: SampleRng | None) -> Tensor:
        """`[batch, frames, 17, 2]` to `[batch, width]`."""
        signals = self.signals(poses)
        signals = signals * dropout(torch.ones_like(signals[..., :1]), _SIGNAL_DROPOUT, rng)
        steps = functional.gelu(self.convolution(signals)).mT
        steps = torch.cat([steps, self.lstm(steps)[0]], dim=2)
        pooled = self.norm(torch.cat([steps.mean(dim=1), steps.amax(dim=1)], dim=1))
        return dropout(pooled, _POSE_DROPOUT, rng)


class Convolutions3d(nn.Module):
    """Three blocks of 3x3x3 convolution, ReLU and 2x2x2 pooling, then one dense layer."""

    def __init__(
        self,
        settings: MultiTaskSettings,
        height: int,
        width: int,
        pixels: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        """`pixels` prepares the clips. Without it, their colours are normalised."""
        super().__init__()
        self.pixels = pixels or Normalize()
        colours = self.pixels(torch.zeros(2, 1, 1, 3)).shape[-1]
        self.blocks = nn.Sequential()
        for before, after in pairwise([colours, *settings.channels]):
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
