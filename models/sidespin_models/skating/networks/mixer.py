"""Skating-Mixer (Xia et al., AAAI 2023), as the paper draws it.

`MemoryUnit.forward` is the definition of one step. Training and prediction run `skating.training.scan`, which
computes the same over twice as fast, so a change must be made in both: the tests hold them to the same
outputs and gradients.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from sidespin_models.skating.settings import MixerSize

BOTTLENECK = 4
"""A bottleneck MLP is this many times narrower than the memory."""

Scan = Callable[[Tensor, Tensor, Tensor, Sequence[int]], tuple[Tensor, Tensor]]
"""Runs the unit both ways over routines laid end to end, and averages the two directions.

From audio `[clips, width]`, runs `[runs, width]`, each clip's runs `[clips, tokens]` and the routines'
lengths, to each clip's CLS `[clips, width]` and each routine's last memory `[routines, width]`.
"""


class Mlp(nn.Module):
    def __init__(self, size: int, hidden: int) -> None:
        super().__init__()
        self.up = nn.Linear(size, hidden)
        self.down = nn.Linear(hidden, size)

    def forward(self, values: Tensor) -> Tensor:
        return self.down(nn.functional.gelu(self.up(values)))

    def start_by_averaging(self) -> None:
        """Make the first output about the mean of the other inputs, as gelu(x) - gelu(-x) is x."""
        signs = torch.tensor([1.0, -1.0])
        self.up.weight[:2] = signs[:, None] / self.up.in_features
        self.up.weight[:2, 0] = 0
        self.down.weight[0] *= 0.1
        self.down.weight[0, :2] = signs


class MixerLayer(nn.Module):
    def __init__(self, tokens: int, size: MixerSize) -> None:
        super().__init__()
        self.token_norm = nn.LayerNorm(size.width)
        # Tensor cores want multiples of 8.
        self.token_mlp = Mlp(tokens, 8 * math.ceil(tokens * size.expansion / 8))
        self.channel_norm = nn.LayerNorm(size.width)
        self.channel_mlp = Mlp(size.width, size.width * size.expansion)

    def forward(self, tokens: Tensor) -> Tensor:
        """`[batch, tokens, width]`, in and out."""
        tokens = tokens + self.token_mlp(self.token_norm(tokens).mT).mT
        return tokens + self.channel_mlp(self.channel_norm(tokens))


def embedding(*shape: int) -> nn.Parameter:
    return nn.Parameter(0.02 * torch.randn(shape))


class MemoryUnit(nn.Module):
    """The memory recurrent unit. Both directions share its weights."""

    def __init__(self, tokens: int, size: MixerSize) -> None:
        super().__init__()
        self.first_memory = embedding(size.width)
        self.to_audio = Mlp(size.width, size.width // BOTTLENECK)
        self.to_video = Mlp(size.width, size.width // BOTTLENECK)
        self.audio_position = embedding(2, size.width)
        self.video_position = embedding(tokens + 1, size.width)
        self.audio_mixer = MixerLayer(2, size)
        self.video_mixer = MixerLayer(tokens + 1, size)
        self.cls = embedding(size.width)
        self.multimodal_mixer = nn.Sequential(MixerLayer(tokens + 4, size), MixerLayer(tokens + 4, size))
        self.memory_mixer = MixerLayer(2, size)

    def forward(self, memory: Tensor, audio: Tensor, video: Tensor, backward: bool) -> tuple[Tensor, Tensor]:
        """The new memory and the clip's CLS. `video` is `[batch, tokens, width]`; all else has one token."""

        def join(previous: Tensor, tokens: Tensor) -> Tensor:
            return torch.cat([tokens, previous] if backward else [previous, tokens], 1)

        audio = self.audio_mixer(join(self.to_audio(memory), audio) + self.audio_position)
        video = self.video_mixer(join(self.to_video(memory), video) + self.video_position)
        cls = self.multimodal_mixer(torch.cat([self.cls.expand_as(memory), audio, video], 1))[:, :1]
        return self.memory_mixer(torch.cat([memory, cls], 1))[:, :1], cls


class ClsMixer(nn.Module):
    """A Mixer layer over any number of clips.

    Its position embedding and token-mixing weights are learnt at evenly spaced knots from a routine's
    start to its end, and a clip takes them by linear interpolation.
    """

    def __init__(self, size: MixerSize) -> None:
        super().__init__()
        self.position = embedding(size.knots, size.width)
        self.layer = MixerLayer(size.knots, size)

    def forward(self, cls: Tensor, present: Tensor) -> Tensor:
        """`[batch, clips, width]`, in and out. `present` is `[batch, clips, 1]`, false for padding."""
        knots, lengths = len(self.position), present.sum(1, keepdim=True)
        places = (present.cumsum(1, dtype=cls.dtype) - 0.5) / lengths * (knots - 1)
        nearness = (1 - (places - torch.arange(knots, device=cls.device)).abs()).clamp(min=0) * present

        cls = cls + nearness @ self.position
        at_knots = self.layer.token_norm(cls).mT @ nearness * knots / lengths
        cls = cls + nearness @ self.layer.token_mlp(at_knots).mT
        return cls + self.layer.channel_mlp(self.layer.channel_norm(cls))


class SkatingMixer(nn.Module):
    def __init__(self, video_width: int, audio_width: int, tokens: int, scores: int, size: MixerSize) -> None:
        super().__init__()
        self.video_projection = nn.Linear(video_width, size.width)
        self.audio_projection = nn.Linear(audio_width, size.width)
        self.unit = MemoryUnit(tokens, size)
        self.cls_mixer = ClsMixer(size)
        # Skip connections make the memory a running sum, which grows with a routine's length.
        self.memory_norm = nn.LayerNorm(size.width)
        self.head = nn.Linear(2 * size.width, scores)
        self._start_simple()

    @torch.no_grad()
    def _start_simple(self) -> None:
        """Start as a linear model on the average token. From PyTorch's defaults it learns far more slowly."""
        gathering = self.unit.multimodal_mixer[-1].get_submodule("token_mlp")
        for mlp in self.modules():
            if isinstance(mlp, Mlp):
                mlp.up.bias.zero_()
                mlp.down.bias.zero_()
                if mlp is gathering:
                    mlp.start_by_averaging()
                elif mlp is not self.unit.memory_mixer.token_mlp:
                    mlp.down.weight.zero_()
        self.memory_norm.weight.fill_(0.1)
        self.head.weight.zero_()
        self.head.bias.zero_()

    def forward(self, audio: Tensor, runs: Tensor, clips: Tensor, lengths: list[int], scan: Scan) -> Tensor:
        """Each clip's contribution to each score: `[routines, longest, scores]`, zero for padding.

        The head is linear, so applying it to each clip and summing equals applying it to their average.
        """
        cls, memory = scan(self.audio_projection(audio), self.video_projection(runs), clips, lengths)
        cls = pad_sequence(list(cls.split(lengths)), batch_first=True)
        counts = torch.tensor(lengths)[:, None, None].to(cls.device, non_blocking=True)
        present = torch.arange(max(lengths), device=cls.device)[:, None] < counts
        cls = self.cls_mixer(cls, present)
        memory = self.memory_norm(memory)[:, None].expand_as(cls)
        return self.head(torch.cat([cls, memory], 2)) * present / counts
