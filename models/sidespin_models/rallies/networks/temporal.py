"""A dilated temporal convolution over both players, who share its weights and see each other."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from sidespin_models.rallies.features.motion import BALL_BINS
from sidespin_models.rallies.networks import inputs

INPUTS = ("keypoints", "motion", "ball", "sound")
_DILATIONS = (1, 2, 4, 8, 12, 1)
REACH = inputs.REACH + sum(_DILATIONS)
"""No step further away than this changes an answer."""

_FLIGHTS = 6
_STROKES_ARE_RARE = -3.0


class TemporalNetwork(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.limbs = nn.Linear(inputs.LIMB_WIDTH, width)
        self.body = nn.Linear(2 * width + inputs.BODY_WIDTH, width)
        self.motion = nn.Linear(inputs.MOTION_WIDTH, width, bias=False)
        self.flight = nn.Conv2d(1, _FLIGHTS, 5, padding=2)
        self.ball = nn.Linear(_FLIGHTS * BALL_BINS, width, bias=False)
        self.sound = nn.Linear(inputs.SOUND_WIDTH, width, bias=False)
        self.blocks = nn.ModuleList(_Block(width, dilation) for dilation in _DILATIONS)
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2))

    def forward(
        self, features: Mapping[str, Tensor], dropout: Callable[[Tensor], Tensor] = lambda hidden: hidden
    ) -> Tensor:
        """Features `[batch, steps, ...]` to logits `[batch, steps, 2]`: a stroke, and the second player's."""
        limbs, body, facing = inputs.describe_players(features["keypoints"])
        # Pooled, so that it does not matter which hand holds the racket.
        left, right = functional.relu(self.limbs(limbs)).unbind(3)
        hidden = (
            self.body(torch.cat([torch.maximum(left, right), (left + right) / 2, body], dim=-1))
            + self.motion(inputs.describe_motion(features["motion"], facing))
            + self.ball(self._flights(inputs.describe_ball(features["ball"])))
            + self.sound(inputs.describe_sound(features["sound"]))
        )
        for block in self.blocks:
            hidden = hidden + block(dropout(hidden))
        hits, hitter = self.head(hidden).unbind(-1)
        return torch.stack([hits.logsumexp(dim=2) + _STROKES_ARE_RARE, hitter.diff(dim=2)[..., 0]], dim=-1)

    def _flights(self, ball: Tensor) -> Tensor:
        """`[batch, steps, 2, bins]`, in which a flight is a slanted line, to `[batch, steps, 2, width]`."""
        lines = functional.relu(self.flight(3 * ball.transpose(1, 2).flatten(0, 1)[:, None]))
        return lines.unflatten(0, (-1, 2)).movedim(3, 1).flatten(3)


class _Block(nn.Module):
    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.norm = nn.LayerNorm(width)
        self.mix = nn.Linear(4 * width, width)
        self.out = nn.Linear(width, width)

    def forward(self, hidden: Tensor) -> Tensor:
        """`[batch, steps, 2, width]`. A step sees itself, one before, one after, and the opponent."""
        hidden = self.norm(hidden)
        seen = torch.cat([hidden, *inputs.shifted(hidden, self.dilation), hidden.flip(2)], dim=-1)
        return self.out(functional.gelu(self.mix(seen)))
