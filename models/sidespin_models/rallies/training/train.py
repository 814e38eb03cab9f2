"""Trains one network to find strokes, and to tell whose they are."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sidespin_models.interface import Example
from sidespin_models.rallies.networks.temporal import TemporalNetwork
from sidespin_models.rallies.settings import RallyModel
from sidespin_models.rallies.training.augmentation import draw_window
from sidespin_models.rallies.training.tape import WINDOW, Tape
from sidespin_models.training.context import TrainContext
from sidespin_models.training.gradients import Objective, SampleRng
from sidespin_models.training.trainer import train

_PLAYER_WEIGHT = 0.3
_MOST_RALLIES = 12
"""In one window."""


def train_network(
    examples: Sequence[Example], settings: RallyModel, context: TrainContext, seed: int
) -> TemporalNetwork:
    tape, device = Tape(examples), context.device
    torch.manual_seed(seed)
    network = TemporalNetwork(settings.width).to(device)

    def load(indices: Sequence[int], rng: SampleRng) -> dict[str, Tensor]:
        windows = [draw_window(tape, np.random.default_rng(seed)) for seed in rng.seeds]
        stacked = {name: np.stack([window[name] for window in windows]) for name in windows[0]}
        return {name: torch.from_numpy(values).float() for name, values in stacked.items()}

    def losses(loaded: dict[str, Tensor], rng: SampleRng) -> Tensor:
        batch = {name: values.to(device, non_blocking=True) for name, values in loaded.items()}

        def dropout(hidden: Tensor) -> Tensor:
            """Of whole channels, since neighbouring steps would stand in for each other."""
            return hidden * rng.dropout(torch.ones_like(hidden[:, :1]), settings.dropout)

        stroke, player = network(batch, dropout).unbind(-1)
        missed = functional.binary_cross_entropy_with_logits(stroke, batch["target"], reduction="none")
        return (missed * batch["scored"]).mean(dim=1) + _PLAYER_WEIGHT * player_losses(player, batch) / WINDOW

    objective = Objective(len(tape), load, losses, prefetch=device.type == "cuda")
    train(network, objective, settings.training, context, seed)
    return network


def player_losses(logits: Tensor, batch: Mapping[str, Tensor]) -> Tensor:
    """`[batch, steps]` to `[batch]`. Where no side is labelled, either player may have begun the rally.

    The one who moves more at the contacts is then the likelier, which is all that there is to go by.
    """
    rallies = (batch["rally"][:, :, None] == torch.arange(_MOST_RALLIES, device=logits.device)).float()
    movement = batch["motion"][:, :, :, 0].mean(dim=(-2, -1)) + 1e-3
    hint = (movement[..., 1] - movement[..., 0]) / movement.sum(dim=-1)

    def by_rally(values: Tensor) -> Tensor:
        return torch.einsum("bs,bsr->br", values * batch["target"], rallies)

    as_listed, swapped = (
        by_rally(functional.logsigmoid(sign * batch["player"] * logits)) for sign in (1, -1)
    )
    prior = by_rally(batch["player"] * hint + 100 * batch["known"])
    either = torch.logaddexp(
        as_listed + functional.logsigmoid(prior), swapped + functional.logsigmoid(-prior)
    )
    return -either.sum(dim=1)
