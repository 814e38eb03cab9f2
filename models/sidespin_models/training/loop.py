"""The one training loop."""

import math
import time

import numpy as np
import torch
from torch import distributed, nn

from sidespin_models.errors import InputError
from sidespin_models.training import checkpoint
from sidespin_models.training.checkpoint import Progress
from sidespin_models.training.context import TrainContext
from sidespin_models.training.gradients import Gradients, Shard, Task
from sidespin_models.training.settings import TrainerSettings

__all__ = ["Task", "train"]

WARM_UP = 0.05


def train(
    module: nn.Module,
    task: Task,
    settings: TrainerSettings,
    session: TrainContext,
    seed: int,
    stop_after: int | None = None,
) -> int:
    """Train a module that is on the session's device, and leave it in eval mode with the kept weights.

    Returns the epoch that those weights are from, counted from 1. A refit passes it as `stop_after`,
    to follow the same schedule to the same point.
    """
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, settings.rate, weight_decay=settings.weight_decay, fused=True)
    progress = _begin(module, optimizer, session)
    gradients = Gradients(parameters, task, session)
    saved_at = time.monotonic()

    while progress.epochs < (stop_after or settings.epochs) and not _out_of_patience(progress, settings):
        module.train()
        shards = _deal(task, settings.batch, session, np.random.default_rng([seed, progress.epochs]))
        losses = []
        for step, loss in enumerate(gradients.of(shards)):
            elapsed = (progress.epochs + (step + 0.5) / len(shards)) / settings.epochs
            optimizer.param_groups[0]["lr"] = _rate(settings, elapsed)
            if settings.clip_norm:
                nn.utils.clip_grad_norm_(parameters, settings.clip_norm)
            optimizer.step()
            losses.append(loss)

        module.eval()
        progress.train_losses.append(torch.stack(losses).mean().item())
        _validate(task, session, progress)
        _require_finite(parameters, progress)
        if task.validate and settings.keep == "best" and progress.best_epoch == progress.epochs:
            progress.best_weights = checkpoint.snapshot(module.state_dict())
        if session.is_rank_zero:
            session.log(progress.epochs, progress.figures(progress.epochs))
            if time.monotonic() - saved_at >= session.checkpoint_seconds:
                session.save(checkpoint.pack(module, optimizer, progress))
                saved_at = time.monotonic()

    module.eval().zero_grad()
    if not progress.best_weights:
        return progress.epochs
    module.load_state_dict(progress.best_weights)
    return progress.best_epoch


def _begin(module: nn.Module, optimizer: torch.optim.Optimizer, session: TrainContext) -> Progress:
    """Give every worker the same weights: the checkpoint's, or else the leader's."""
    if session.checkpoint is None:
        if session.workers > 1:
            for tensor in module.state_dict().values():
                shared = tensor.contiguous()
                distributed.broadcast(shared, group=session.group, group_src=0)
                tensor.copy_(shared)
        return Progress()
    progress = checkpoint.restore(session.checkpoint, module, optimizer)
    if session.is_rank_zero:
        for epoch in range(1, progress.epochs + 1):
            session.log(epoch, progress.figures(epoch))
    return progress


def _deal(task: Task, batch: int, session: TrainContext, random: np.random.Generator) -> list[Shard]:
    """This worker's part of each batch of an epoch. Batches differ in size by at most one sample."""
    weights = np.ones(task.samples) if task.weights is None else np.asarray(task.weights, float)
    weights = weights / weights.mean()
    seeds = random.integers(2**62, size=task.samples)
    shards = []
    for whole in np.array_split(random.permutation(task.samples), math.ceil(task.samples / batch)):
        own = whole[session.rank :: session.workers]
        shards.append(Shard(own.tolist(), seeds[own].tolist(), (weights[own] / len(whole)).tolist()))
    return shards


def _rate(settings: TrainerSettings, elapsed: float) -> float:
    if settings.schedule == "constant":
        return settings.rate
    return settings.rate * min(elapsed / WARM_UP, (1 + math.cos(math.pi * elapsed)) / 2)


@torch.no_grad()
def _validate(task: Task, session: TrainContext, progress: Progress) -> None:
    """The leader measures and tells the others, so that all stop at the same epoch."""
    if task.validate is None:
        return
    loss = torch.tensor(
        task.validate() if session.is_rank_zero else 0, dtype=torch.float64, device=session.device
    )
    if session.workers > 1:
        distributed.broadcast(loss, group=session.group, group_src=0)
    progress.validation_losses.append(loss.item())


def _out_of_patience(progress: Progress, settings: TrainerSettings) -> bool:
    return settings.patience is not None and progress.epochs - progress.best_epoch >= settings.patience


def _require_finite(parameters: list[nn.Parameter], progress: Progress) -> None:
    # The weights are checked too: the last step's bad gradient shows in no loss.
    figures = [*progress.figures(progress.epochs).values(), nn.utils.get_total_norm(parameters).item()]
    if not all(map(math.isfinite, figures)):
        raise InputError(
            f"Training diverged in epoch {progress.epochs}: the loss is not a finite number, so no model "
            "was kept. Lower the learning rate (`rate`), and check the features for extreme values."
        )
