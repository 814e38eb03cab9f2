"""Pools the members' outputs: by calibrated, weighted log-probabilities, or by the paper's rule.

A member's outputs are log-probabilities `[clips, labels]`, with a row of NaN where it has none.
"""

import math
from collections.abc import Callable, Mapping
from typing import Self

import torch
from pydantic import BaseModel, Field
from torch import Tensor
from torch.nn import functional

# No member may rule a stroke out on its own.
_MIN_LOG_PROB = math.log(1e-4)
# Each estimate starts from a prior, and moves as far as the held-out clips justify.
_TEMPERATURE_PRIOR_STD, _WEIGHT_PRIOR_STD, _SHARPNESS_PRIOR_STD = 0.5, 0.5, 0.2
_MIN_SKILL = 0.02
# Clips of one competition share players and a camera. So correlated, it is worth 10 clips at the most.
_CORRELATION = 0.1
# With so many independent clips, a member gets half its weight, and half its lead over the others.
_CLIPS_FOR_HALF_TRUST = 20


class MemberWeight(BaseModel):
    temperature: float
    weight: float


class CalibratedPooling(BaseModel, validate_by_name=True, serialize_by_alias=True):
    members: dict[str, MemberWeight] = Field(alias="voices")
    sharpness: float
    """Members that agree are surer together than their mean is."""

    @classmethod
    def fit(cls, held_out: Mapping[str, Tensor], labels: Tensor, competitions: Tensor) -> Self:
        """From answers on clips that each member was not trained on. It may have few of those, or none."""
        shares = 1 / (1 + _CORRELATION * (competitions.bincount()[competitions].double() - 1))
        held_out = {name: log_probs.double() for name, log_probs in held_out.items()}
        temperatures = [_temperature(log_probs, labels, shares) for log_probs in held_out.values()]
        log_probs = torch.stack(list(map(_calibrate, held_out.values(), temperatures)))
        priors = _prior_weights(log_probs, labels, shares).log()

        def cost(shifts: Tensor) -> Tensor:
            weights = (priors + _WEIGHT_PRIOR_STD * shifts[1:]).exp()
            return shares @ _nll(_pool(log_probs, weights, (_SHARPNESS_PRIOR_STD * shifts[0]).exp()), labels)

        shifts = _map_estimate(cost, 1 + len(log_probs))
        weights = (priors + _WEIGHT_PRIOR_STD * shifts[1:]).exp().tolist()
        members = {
            name: MemberWeight(temperature=temperature, weight=weight)
            for name, temperature, weight in zip(held_out, temperatures, weights, strict=True)
        }
        return cls(members=members, sharpness=math.exp(_SHARPNESS_PRIOR_STD * shifts[0]))

    def calibrated(self, log_probs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {name: _calibrate(each, self.members[name].temperature) for name, each in log_probs.items()}

    def pool(self, log_probs: Mapping[str, Tensor]) -> Tensor:
        """The members that have an answer for a clip share the weight of those that have none."""
        calibrated = torch.stack(list(self.calibrated(log_probs).values()))
        weights = calibrated.new_tensor([self.members[name].weight for name in log_probs])
        return _pool(calibrated, weights, self.sharpness)


def most_confident(log_probs: list[Tensor]) -> Tensor:
    """The paper's rule: for each clip, the answer of the member that is surest, without calibration."""
    stacked = torch.stack(log_probs)
    surest = stacked.amax(dim=2).nan_to_num(-math.inf).argmax(dim=0)
    return stacked[surest, torch.arange(len(surest))]


def _calibrate(log_probs: Tensor, temperature: float | Tensor) -> Tensor:
    return (log_probs.clamp(min=_MIN_LOG_PROB) / temperature).log_softmax(dim=-1)


def _pool(log_probs: Tensor, weights: Tensor, sharpness: float | Tensor) -> Tensor:
    """`[members, clips, labels]` to `[clips, labels]`."""
    present = weights[:, None, None] * ~log_probs[..., :1].isnan()
    mean = (present * log_probs.nan_to_num()).sum(dim=0) / present.sum(dim=0).clamp(min=1e-30)
    return (sharpness * mean).log_softmax(dim=1)


def _nll(log_probs: Tensor, labels: Tensor) -> Tensor:
    """`[..., clips, labels]` to each clip's cross-entropy."""
    return -log_probs[..., torch.arange(len(labels)), labels]


def _temperature(log_probs: Tensor, labels: Tensor, shares: Tensor) -> float:
    present = ~log_probs[:, 0].isnan()

    def cost(shift: Tensor) -> Tensor:
        calibrated = _calibrate(log_probs[present], (_TEMPERATURE_PRIOR_STD * shift).exp())
        return shares[present] @ _nll(calibrated, labels[present])

    return math.exp(_TEMPERATURE_PRIOR_STD * _map_estimate(cost, 1))


def _prior_weights(log_probs: Tensor, labels: Tensor, shares: Tensor) -> Tensor:
    """`[members]`, by skill: the share of the uncertainty that a member removes.

    A network has answers for the validation clips alone, which may be easy or hard. So each member is
    compared, clip by clip, with those that answered most widely, and only a part of its lead is believed.
    """
    classes = log_probs.shape[2]
    gains = 1 - _nll(log_probs, labels) / math.log(max(classes, 2))
    counted = shares * ~gains.isnan()
    totals = counted.sum(dim=1)
    usual = gains[totals >= totals.max() / 2].nanmean(dim=0)
    usual_skill = (shares * usual).nansum() / shares[~usual.isnan()].sum().clamp(min=1e-9)
    leads = (counted * (gains - usual)).nansum(dim=1) / totals.clamp(min=1e-9)
    # A competition full of serves flatters a member that leans to serves, so a class counts up to its share.
    by_class = counted @ functional.one_hot(labels, classes).double()
    evidence = 1 + by_class.minimum(totals[:, None] / classes).sum(dim=1)
    trust = evidence / (evidence + _CLIPS_FOR_HALF_TRUST)
    return trust * (usual_skill + trust * leads).clamp(min=_MIN_SKILL) ** 2


@torch.enable_grad()
def _map_estimate(cost: Callable[[Tensor], Tensor], count: int) -> Tensor:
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
