import math
import time
from dataclasses import replace

import pytest
import torch
from torch import nn

from sidespin_models.errors import InfrastructureError, InputError
from sidespin_models.training.context import TrainContext
from sidespin_models.training.gradients import Objective
from sidespin_models.training.settings import TrainerSettings
from sidespin_models.training.trainer import train
from tests.models.training.workers import keeping, run_in_subgroup

CPU = TrainContext(torch.device("cpu"))
SETTINGS = TrainerSettings(epochs=6, batch=4, rate=0.05, weight_decay=0.01, clip_norm=1)


def regression(samples=11, init=0, **changes):
    """A small network with noise in its inputs and dropout inside."""
    torch.manual_seed(0)
    inputs = torch.randn(samples, 2, 3, 3)
    truth = inputs.sum((1, 2, 3)) / 4
    torch.manual_seed(init)
    module = nn.Sequential(nn.Conv2d(2, 8, 3), nn.Flatten(), nn.Linear(8, 1))
    module.to(memory_format=torch.channels_last)

    def load(indices, rng):
        return inputs[indices] + 0.1 * rng.rand(2, 3, 3), truth[indices]

    def losses(batch, rng):
        return (module[2](rng.dropout(module[:2](batch[0]), 0.2))[:, 0] - batch[1]) ** 2

    def validate():
        return (module(inputs)[:, 0] - truth).square().mean().item()

    return module, replace(Objective(samples, load, losses, validate), **changes)


def trained(context=CPU, settings=SETTINGS, **changes):
    module, objective = regression(init=context.rank, **changes)
    train(module, objective, settings, context, seed=1)
    return module.state_dict()


def test_it_learns_and_logs_each_epoch():
    log = {}
    trained(replace(CPU, log=log.__setitem__), TrainerSettings(epochs=30, batch=4, rate=0.02))
    assert list(log) == list(range(1, 31))
    assert log[30]["validation_loss"] < 0.1 * log[1]["validation_loss"]
    assert log[30]["train_loss"] < log[1]["train_loss"]


def test_prefetching_changes_nothing():
    torch.testing.assert_close(trained(prefetch=True), trained(), rtol=0, atol=0)


def uneven_and_empty_shards(context):
    ones = TrainerSettings(epochs=2, batch=1, rate=0.01)
    cases = {"uneven": trained(context, prefetch=True), "empty": trained(context, ones, samples=3)}
    return {f"{case}.{name}": value for case, weights in cases.items() for name, value in weights.items()}


def test_two_workers_of_a_subgroup_train_as_one(tmp_path):
    for weights in run_in_subgroup(uneven_and_empty_shards, tmp_path, world=3):
        torch.testing.assert_close(weights, uneven_and_empty_shards(CPU), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("keep", ["best", "last"])
def test_resuming_from_any_checkpoint_ends_as_the_unbroken_run(keep, tmp_path):
    settings = SETTINGS.model_copy(update={"keep": keep})
    saved, log = [], {}
    unbroken = trained(
        replace(CPU, save=keeping(saved, tmp_path), log=log.__setitem__, checkpoint_seconds=0), settings
    )
    assert len(saved) == settings.epochs
    for checkpoint in saved:
        again = {}
        resumed = trained(replace(CPU, checkpoint=checkpoint, log=again.__setitem__), settings)
        torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)
        assert again == log


def test_torchs_own_dropout_resumes_exactly_too(tmp_path):
    def with_dropout(context):
        module, objective = regression()
        module[1] = nn.Sequential(nn.Flatten(), nn.Dropout(0.5))
        train(module, objective, SETTINGS, context, seed=1)
        return module.state_dict()

    saved = []
    unbroken = with_dropout(replace(CPU, save=keeping(saved, tmp_path), checkpoint_seconds=0))
    torch.testing.assert_close(with_dropout(replace(CPU, checkpoint=saved[0])), unbroken, rtol=0, atol=0)


def test_slow_checkpoints_take_at_most_a_tenth_of_the_time(monkeypatch):
    clock, saved_at = [0], []

    def epoch_of_40_seconds(epoch, metrics):
        clock[0] += 40

    def save_in_15_seconds(path):
        saved_at.append(clock[0])
        clock[0] += 15

    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    trained(replace(CPU, log=epoch_of_40_seconds, save=save_in_15_seconds, checkpoint_seconds=30))
    assert saved_at == [40, 215]


def test_it_stops_early_and_keeps_the_best_epoch():
    metrics = iter([3.0, 1.0, 2.0, 1.0, 0.0, 0.0])
    module, objective = regression(validate=lambda: next(metrics))
    assert train(module, objective, SETTINGS.model_copy(update={"patience": 2}), CPU, seed=1) == 2
    assert list(metrics) == [0, 0]

    refit, objective = regression(validate=None)
    assert train(refit, objective, SETTINGS, CPU, seed=1, stop_after=2) == 2
    torch.testing.assert_close(refit.state_dict(), module.state_dict())


def test_weights_decide_how_much_a_sample_counts():
    module = nn.Linear(1, 1)
    truth = torch.tensor([0.0, 1.0])
    objective = Objective(
        2, lambda indices, _: truth[indices], lambda y, _: (module.bias - y) ** 2, weights=[10, 30]
    )
    train(module, objective, TrainerSettings(epochs=150, rate=0.1), CPU, seed=0)
    assert module.bias.item() == pytest.approx(0.75, abs=0.01)


@pytest.mark.parametrize("spoil", [lambda loss: loss * math.nan, lambda loss: (loss * 0).sqrt()])
def test_a_nan_in_the_loss_or_only_in_the_gradient_is_an_error_and_is_never_saved(spoil):
    module, objective = regression(samples=3, validate=None)
    saved = []
    spoilt = replace(objective, losses=lambda batch, rng: spoil(objective.losses(batch, rng)))
    with pytest.raises(InputError, match="diverged in epoch 1"):
        train(module, spoilt, SETTINGS, replace(CPU, save=saved.append, checkpoint_seconds=0), seed=0)
    assert not saved


def with_room_for(samples, objective):
    def losses(batch, rng):
        if len(batch[0]) > samples:
            raise torch.OutOfMemoryError
        return objective.losses(batch, rng)

    return replace(objective, losses=losses)


@pytest.mark.parametrize("prefetch", [False, True])
def test_running_out_of_memory_gives_the_same_weights_from_micro_batches(prefetch):
    module, objective = regression(prefetch=prefetch)
    train(module, with_room_for(1, objective), SETTINGS, CPU, seed=1)
    torch.testing.assert_close(module.state_dict(), trained(), rtol=1e-4, atol=1e-5)


def test_no_room_for_one_sample_is_a_clear_error():
    module, objective = regression()
    with pytest.raises(InfrastructureError, match="out of memory"):
        train(module, with_room_for(0, objective), SETTINGS, CPU, seed=1)
