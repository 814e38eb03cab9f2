"""Joins the members' answers: by calibrated, weighted log-probabilities, or by the paper's rule.

A member's answers are log-probabilities `[clips, labels]`, with a row of NaN where it has none.
"""

import math
from collections.abc import Callable, Mapping
from typing import Self

import torch
from pydantic import BaseModel
from torch import Tensor

# No member may rule a stroke out on its own.
_LOWEST = math.log(1e-4)
# Each estimate starts from a prior, and moves as far as the held-out clips justify.
_TEMPERATURE_DOUBT, _WEIGHT_DOUBT, _SHARPNESS_DOUBT = 0.5, 0.5, 0.2
_LEAST_SKILL, _CLIPS_FOR_HALF_TRUST = 0.02, 200


class Voice(BaseModel):
    """How one member is heard."""

    temperature: float
    weight: float


class Blend(BaseModel):
    voices: dict[str, Voice]
    sharpness: float
    """Members that agree are surer together than their mean is."""

    @classmethod
    def fit(cls, held_out: Mapping[str, Tensor], labels: Tensor) -> Self:
        """From answers on clips that each member was not trained on. It may have few of those, or none."""
        held_out = {name: answers.double() for name, answers in held_out.items()}
        temperatures = [_temperature(answers, labels) for answers in held_out.values()]
        answers = torch.stack(list(map(_calibrate, held_out.values(), temperatures)))
        priors = torch.tensor([2 * math.log(_skill(each, labels)) for each in answers]).double()

        def cost(shifts: Tensor) -> Tensor:
            weights, sharpness = (priors + _WEIGHT_DOUBT * shifts[1:]).exp(), _SHARPNESS_DOUBT * shifts[0]
            return _surprises(_pool(answers, weights, sharpness.exp()), labels).sum()

        shifts = _most_probable(cost, 1 + len(answers))
        weights = (priors + _WEIGHT_DOUBT * shifts[1:]).exp().tolist()
        voices = {
            name: Voice(temperature=temperature, weight=weight)
            for name, temperature, weight in zip(held_out, temperatures, weights, strict=True)
        }
        return cls(voices=voices, sharpness=math.exp(_SHARPNESS_DOUBT * shifts[0]))

    def calibrated(self, answers: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {name: _calibrate(each, self.voices[name].temperature) for name, each in answers.items()}

    def join(self, answers: Mapping[str, Tensor]) -> Tensor:
        """The members that have an answer for a clip share the weight of those that have none."""
        calibrated = torch.stack(list(self.calibrated(answers).values()))
        weights = calibrated.new_tensor([self.voices[name].weight for name in answers])
        return _pool(calibrated, weights, self.sharpness)


def most_confident(answers: list[Tensor]) -> Tensor:
    """The paper's rule: for each clip, the answer of the member that is surest, without calibration."""
    stacked = torch.stack(answers)
    surest = stacked.amax(dim=2).nan_to_num(-math.inf).argmax(dim=0)
    return stacked[surest, torch.arange(len(surest))]


def _calibrate(answers: Tensor, temperature: float | Tensor) -> Tensor:
    return (answers.clamp(min=_LOWEST) / temperature).log_softmax(dim=-1)


def _pool(answers: Tensor, weights: Tensor, sharpness: float | Tensor) -> Tensor:
    """`[members, clips, labels]` to `[clips, labels]`."""
    present = weights[:, None, None] * ~answers[..., :1].isnan()
    mean = (present * answers.nan_to_num()).sum(dim=0) / present.sum(dim=0).clamp(min=1e-30)
    return (sharpness * mean).log_softmax(dim=1)


def _surprises(answers: Tensor, labels: Tensor) -> Tensor:
    """The cross-entropy of each clip that has an answer."""
    surprises = -answers.gather(1, labels[:, None])
    return surprises[~surprises.isnan()]


def _temperature(answers: Tensor, labels: Tensor) -> float:
    present = ~answers[:, 0].isnan()

    def cost(shift: Tensor) -> Tensor:
        calibrated = _calibrate(answers[present], (_TEMPERATURE_DOUBT * shift).exp())
        return _surprises(calibrated, labels[present]).sum()

    return math.exp(_TEMPERATURE_DOUBT * _most_probable(cost, 1))


def _skill(answers: Tensor, labels: Tensor) -> float:
    """The share of the uncertainty that a member removes, discounted as far as that is unproven."""
    classes, judged = answers.shape[1], labels[~answers[:, 0].isnan()]
    gains = 1 - _surprises(answers, labels) / math.log(max(classes, 2))
    skill = max(gains.sum().item() / max(len(gains), 1), _LEAST_SKILL)
    # A competition full of serves flatters a member that leans to serves, so a class counts up to its share.
    evidence = 1 + judged.bincount().clamp(max=math.ceil(len(judged) / classes)).sum().item()
    return skill * evidence / (evidence + _CLIPS_FOR_HALF_TRUST)


@torch.enable_grad()
def _most_probable(cost: Callable[[Tensor], Tensor], count: int) -> Tensor:
    """Minimise a negative log-likelihood over parameters that have standard normal priors."""
    parameters = torch.zeros(count, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([parameters], max_iter=100, line_search_fn="strong_wolfe")

    def step() -> Tensor:
        optimizer.zero_grad()
        total = cost(parameters) + parameters.square().sum() / 2
        total.backward()
        return total.detach()

    optimizer.step(step)
    return parameters.detach()
