"""The one training loop, and the checkpoints from which it goes on as if unbroken."""

import math
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, distributed, nn

from sidespin_models.errors import InfrastructureError, InputError
from sidespin_models.training.context import TrainContext
from sidespin_models.training.gradients import GradientAccumulator, Objective, Shard
from sidespin_models.training.settings import TrainerSettings

CHECKPOINT_FORMAT = 1
WARM_UP = 0.05


@dataclass
class TrainHistory:
    train_losses: list[float] = field(default_factory=list)
    validation_losses: list[float] = field(default_factory=list)
    """Empty without validation."""
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    @property
    def epochs(self) -> int:
        return len(self.train_losses)

    @property
    def best_epoch(self) -> int:
        """Counted from 1. Without validation, the latest."""
        if not self.validation_losses:
            return self.epochs
        return 1 + self.validation_losses.index(min(self.validation_losses))

    def metrics(self, epoch: int) -> dict[str, float]:
        metrics = {"train_loss": self.train_losses[epoch - 1]}
        if self.validation_losses:
            metrics["validation_loss"] = self.validation_losses[epoch - 1]
        return metrics


def snapshot(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Contiguous copies on the CPU, as safetensors wants them."""
    return {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }


def save_checkpoint(
    path: Path, module: nn.Module, optimizer: torch.optim.Optimizer, history: TrainHistory
) -> None:
    """A checkpoint may be several gigabytes, so only what lies on a GPU is copied, and only once."""
    tensors = {
        "format": torch.tensor(CHECKPOINT_FORMAT),
        "train_losses": torch.tensor(history.train_losses, dtype=torch.float64),
        "validation_losses": torch.tensor(history.validation_losses, dtype=torch.float64),
    }
    sections = {"weights": module.state_dict(), "best": history.best_weights}
    sections |= {f"optimizer{index}": state for index, state in optimizer.state_dict()["state"].items()}
    for section, contents in sections.items():
        tensors |= {f"{section}/{name}": tensor.cpu().contiguous() for name, tensor in contents.items()}
    safetensors.torch.save_file(tensors, path)


def restore(checkpoint: Path, module: nn.Module, optimizer: torch.optim.Optimizer) -> TrainHistory:
    tensors = safetensors.torch.load_file(checkpoint)
    if tensors["format"] != CHECKPOINT_FORMAT:
        raise InfrastructureError("The checkpoint was written by another release of sidespin. Delete it.")

    def section(prefix: str) -> dict[str, Tensor]:
        return {name.removeprefix(prefix): tensors[name] for name in tensors if name.startswith(prefix)}

    module.load_state_dict(section("weights/"))
    saved = optimizer.state_dict()
    for index, parameter in enumerate(optimizer.param_groups[0]["params"]):
        # The fused optimizer needs its moments laid out like the parameter, which may be channels-last.
        saved["state"][index] = {
            name: value.clone() if name == "step" else torch.empty_like(parameter).copy_(value)
            for name, value in section(f"optimizer{index}/").items()
        }
    optimizer.load_state_dict(saved)
    return TrainHistory(
        tensors["train_losses"].tolist(), tensors["validation_losses"].tolist(), snapshot(section("best/"))
    )


def train(
    module: nn.Module,
    objective: Objective,
    settings: TrainerSettings,
    context: TrainContext,
    seed: int,
    stop_after: int | None = None,
) -> int:
    """Train a module that is on the context's device, and leave it in eval mode with the kept weights.

    Returns the epoch that those weights are from, counted from 1. A refit passes it as `stop_after`,
    to follow the same schedule to the same point.
    """
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, settings.rate, weight_decay=settings.weight_decay, fused=True)
    history = _begin(module, optimizer, context)
    gradients = GradientAccumulator(parameters, objective, context)
    save_due = time.monotonic() + context.checkpoint_seconds

    while history.epochs < (stop_after or settings.epochs) and not _stops_early(history, settings):
        module.train()
        if history.epochs == 1:
            gradients.backward.check_again()  # Weights that start at zero hide faults from the first check.
        shards = _shards(objective, settings.batch, context, np.random.default_rng([seed, history.epochs]))
        losses = []
        for step, loss in enumerate(gradients.accumulate(shards)):
            elapsed = (history.epochs + (step + 0.5) / len(shards)) / settings.epochs
            optimizer.param_groups[0]["lr"] = _learning_rate(settings, elapsed)
            if settings.clip_norm:
                nn.utils.clip_grad_norm_(parameters, settings.clip_norm)
            optimizer.step()
            losses.append(loss)

        module.eval()
        history.train_losses.append(torch.stack(losses).mean().item())
        _validate(objective, context, history)
        _require_finite(parameters, history)
        if objective.validate and settings.keep == "best" and history.best_epoch == history.epochs:
            history.best_weights = snapshot(module.state_dict())
        if context.is_rank_zero:
            context.log(history.epochs, history.metrics(history.epochs))
            if time.monotonic() >= save_due:
                save_due = _save(module, optimizer, history, context)

    module.eval().zero_grad()
    if not history.best_weights:
        return history.epochs
    module.load_state_dict(history.best_weights)
    return history.best_epoch


def _begin(module: nn.Module, optimizer: torch.optim.Optimizer, context: TrainContext) -> TrainHistory:
    """Give every worker the same weights: the checkpoint's, or else rank 0's."""
    if context.checkpoint is None:
        if context.workers > 1:
            for tensor in module.state_dict().values():
                shared = tensor.contiguous()
                distributed.broadcast(shared, group=context.group, group_src=0)
                tensor.copy_(shared)
        return TrainHistory()
    history = restore(context.checkpoint, module, optimizer)
    if context.is_rank_zero:
        for epoch in range(1, history.epochs + 1):
            context.log(epoch, history.metrics(epoch))
    return history


def _save(
    module: nn.Module, optimizer: torch.optim.Optimizer, history: TrainHistory, context: TrainContext
) -> float:
    """Hand a checkpoint to the context, and say when the next is due."""
    began = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="sidespin-") as scratch:
        save_checkpoint(path := Path(scratch, "checkpoint"), module, optimizer, history)
        context.save(path)
    now = time.monotonic()
    return now + (context.checkpoint_seconds and max(context.checkpoint_seconds, 10 * (now - began)))


def _shards(
    objective: Objective, batch: int, context: TrainContext, random: np.random.Generator
) -> list[Shard]:
    """This worker's part of each batch of an epoch. Batches differ in size by at most one sample."""
    weights = (
        np.ones(objective.samples) if objective.weights is None else np.asarray(objective.weights, float)
    )
    weights = weights / weights.mean()
    seeds = random.integers(2**62, size=objective.samples)
    shards = []
    for whole in np.array_split(random.permutation(objective.samples), math.ceil(objective.samples / batch)):
        own = whole[context.rank :: context.workers]
        shards.append(Shard(own.tolist(), seeds[own].tolist(), (weights[own] / len(whole)).tolist()))
    return shards


def _learning_rate(settings: TrainerSettings, elapsed: float) -> float:
    if settings.schedule == "constant":
        return settings.rate
    return settings.rate * min(elapsed / WARM_UP, (1 + math.cos(math.pi * elapsed)) / 2)


@torch.no_grad()
def _validate(objective: Objective, context: TrainContext, history: TrainHistory) -> None:
    """Rank 0 measures and tells the others, so that all stop at the same epoch."""
    if objective.validate is None:
        return
    loss = torch.tensor(
        objective.validate() if context.is_rank_zero else 0, dtype=torch.float64, device=context.device
    )
    if context.workers > 1:
        distributed.broadcast(loss, group=context.group, group_src=0)
    history.validation_losses.append(loss.item())


def _stops_early(history: TrainHistory, settings: TrainerSettings) -> bool:
    return settings.patience is not None and history.epochs - history.best_epoch >= settings.patience


def _require_finite(parameters: list[nn.Parameter], history: TrainHistory) -> None:
    # The weights are checked too: the last step's bad gradient shows in no loss.
    metrics = [*history.metrics(history.epochs).values(), nn.utils.get_total_norm(parameters).item()]
    if not all(map(math.isfinite, metrics)):
        raise InputError(
            f"Training diverged in epoch {history.epochs}: the loss is not a finite number, so no model "
            "was kept. Lower the learning rate (`rate`), and check the features for extreme values."
        )
