import pytest
import torch
from torch.nn import functional

from sidespin_models.strokes.networks.probes import LinearProbe
from sidespin_models.strokes.training.pooling import CalibratedPooling, most_confident

CLASSES = 5


@pytest.fixture
def labels():
    torch.manual_seed(0)
    return torch.randint(CLASSES, (600,))


def member(labels, signal, boldness=1.0):
    """Calibrated where `boldness` is 1."""
    evidence = signal * functional.one_hot(labels, CLASSES) + torch.randn(len(labels), CLASSES)
    return (boldness * signal * evidence).log_softmax(dim=1).double()


def fit(log_probs, labels):
    """With 25 clips to a competition."""
    return CalibratedPooling.fit(log_probs, labels, torch.arange(len(labels)) // 25)


def hits(log_probs, labels):
    return (log_probs.argmax(dim=1) == labels).float().mean().item()


def test_a_loud_weak_member_spoils_the_papers_rule_but_not_the_pooling(labels):
    log_probs = {"good": member(labels, 2.0), "loud": member(labels, 0.5, boldness=10)}
    pooling = fit({name: each[:200] for name, each in log_probs.items()}, labels[:200])
    best = hits(log_probs["good"][200:], labels[200:])

    assert pooling.members["loud"].temperature > 4 * pooling.members["good"].temperature
    assert hits(pooling.pool(log_probs)[200:], labels[200:]) >= best - 0.01
    assert hits(most_confident(list(log_probs.values()))[200:], labels[200:]) < best - 0.1


def test_the_saved_pooling_keeps_its_keys(labels):
    saved = fit({"only": member(labels, 1.0)}, labels).model_dump()
    assert list(saved) == ["voices", "sharpness"]
    assert list(saved["voices"]["only"]) == ["temperature", "weight"]


def test_independent_members_beat_each_alone(labels):
    log_probs = {name: member(labels, 1.2) for name in "abc"}
    joined = fit({name: each[:100] for name, each in log_probs.items()}, labels[:100]).pool(log_probs)
    assert hits(joined[100:], labels[100:]) > max(hits(each, labels) for each in log_probs.values()) + 0.1


@pytest.mark.parametrize("clips", [0, 3])
def test_a_few_lucky_validation_clips_earn_little_weight(labels, clips):
    lucky = member(labels, 5.0)
    lucky[clips:] = torch.nan
    members = fit({"proven": member(labels, 2.0), "lucky": lucky}, labels).members
    assert 0 < members["lucky"].weight < members["proven"].weight / 3


@pytest.mark.parametrize("validated", [25, 200])
def test_one_flattering_competition_does_not_pull_the_ensemble_under_its_best_member(validated):
    """The network knows the validation competition's hall, and is sure but mostly wrong in every other."""
    torch.manual_seed(0)
    labels, seen = torch.randint(CLASSES, (2400,)), 200 + validated
    competitions = (torch.arange(seen) // 25).clamp(max=8)
    probe = member(labels, 1.75)
    answers = {"probe": probe, "network": member(labels, 0.5, boldness=3)}
    held_out = {"probe": probe[:seen], "network": member(labels[:seen], 3.0)}
    held_out["network"][:200] = torch.nan
    pooled = CalibratedPooling.fit(held_out, labels[:seen], competitions).pool(answers)
    assert hits(probe[seen:], labels[seen:]) == pytest.approx(0.72, abs=0.02)
    validation = {name: each[200:] for name, each in held_out.items()}
    trusting = CalibratedPooling.fit(validation, labels[200:seen], torch.arange(validated)).pool(answers)
    assert hits(trusting[seen:], labels[seen:]) < 0.66
    assert hits(pooled[seen:], labels[seen:]) > 0.71


def test_a_network_that_leads_in_many_competitions_takes_over(labels):
    network = member(labels, 3.0)
    network[:300] = torch.nan
    members = fit({"probe": member(labels, 1.0), "network": network}, labels).members
    assert members["network"].weight > 5 * members["probe"].weight


def test_a_member_without_an_answer_leaves_its_weight_to_the_others(labels):
    log_probs = {name: member(labels, 1.5) for name in "abc"}
    pooling = fit(log_probs, labels)
    without = pooling.pool({name: log_probs[name] for name in "ab"})
    torch.testing.assert_close(pooling.pool(log_probs | {"c": log_probs["c"] * torch.nan}), without)


def test_a_probes_held_out_answers_are_those_of_fits_without_each_fold(labels, monkeypatch):
    monkeypatch.setattr("sidespin_models.strokes.networks.probes._PENALTIES", (0.1,))
    monkeypatch.setattr("sidespin_models.strokes.networks.probes._MIRROR_SHARES", (0.25,))
    labels, folds = labels[:40], torch.arange(40) % 4
    shares = torch.rand(40) + 0.2
    batch = {"appearance": torch.randn(40, 1, 2, 30)}
    probe = LinearProbe("appearance", torch.nn.Flatten(), 60, CLASSES)
    held_out = probe.fit([batch], labels, folds, shares)

    described = (batch["appearance"] + 0.25 * batch["appearance"].flip(2)).flatten(1)
    described = described - described.mean(dim=0)
    design = functional.pad(described / described.square().sum(dim=1).mean().sqrt(), (0, 1), value=0.1**0.5)
    targets = functional.one_hot(labels) - 1 / CLASSES

    def plain(seen):
        weighted = design[seen].T * shares[seen]
        normal = weighted @ design[seen] + 0.1 * torch.eye(61)
        return (6 * design @ torch.linalg.solve(normal, weighted @ targets[seen])).log_softmax(dim=1)

    torch.testing.assert_close(held_out[folds == 2], plain(folds != 2)[folds == 2], atol=1e-3, rtol=0)
    torch.testing.assert_close(probe.log_probabilities(batch), plain(folds >= 0), atol=1e-3, rtol=0)
