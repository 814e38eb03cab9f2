"""A ridge regression on statistics of a whole routine.

With a few hundred routines it generalises to new competitions better than a network does, so a score
is a blend of both.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from sidespin_models.skating.features.dataset import (
    TOTALS,
    Routine,
    RoutineDataset,
    Standardiser,
    TrainingDomain,
)
from sidespin_models.skating.settings import RidgeSettings

VARIANCES = {"look": 1.0, "pairs": 0.4, "change": 0.3, "order": 0.2, "course": 0.15, "sound": 0.5}
"""The total variance that each statistic is scaled to, and so its say.

Cross-validated on Fis-V, except for sound, of which Fis-V's features have none.
"""
LENGTH_SCALE = 2.0
"""Log length keeps a fixed scale: it tells a short programme from a free one, and little within either."""
CHANGE_LAG = 3
WAVES = 3
MAX_STRETCH = 1.2
LEAST_HISTORY = 0.25
"""The share of the routines that must precede a competition for its errors to speak for the whole fit."""


class Ridge(nn.Module):
    axes: Tensor
    """`[width, width]`: the directions in which steps vary within a routine, the strongest first."""
    spread: Tensor
    """`[width]`: the deviation along each axis."""
    coefficients: Tensor
    """`[statistics, scores]`."""
    intercept: Tensor

    def __init__(self, domain: TrainingDomain, settings: RidgeSettings) -> None:
        super().__init__()
        self.domain, self.settings = domain, settings
        width, audio_width = domain.layout.video_width, domain.layout.audio_width
        pairs = min(settings.components, width) ** 2
        self.sizes = {
            "look": width,
            "pairs": pairs,
            "change": width,
            "order": pairs,
            "course": WAVES * width,
            "sound": audio_width,
            "length": 1,
        }
        self.video, self.audio = Standardiser(width), Standardiser(audio_width)
        self.register_buffer("axes", torch.eye(width))
        self.register_buffer("spread", torch.ones(width))
        self.register_buffer("coefficients", torch.zeros(sum(self.sizes.values()), len(domain.scores)))
        self.register_buffer("intercept", torch.zeros(len(domain.scores)))

    def terms(self, routine: Routine) -> dict[str, tuple[Tensor, Tensor]]:
        """Each statistic is the mean over time of an outer product, of `[time, p]` and `[time, q]`.

        Being a mean over time is what lets a score be shared out among the clips.
        """
        steps = self.video(routine.steps().to(self.axes))
        ones = steps.new_ones(len(steps), 1)
        turned, first = steps @ self.axes, slice(self.settings.components)
        softened = turned / self.spread.sqrt()
        leading = normalize(softened[:, first])

        movement = (turned - turned.mean(0))[:, first] / self.spread[first] ** 0.2
        heading = pad(movement[1:], (0, 0, 0, 1)) - pad(movement[:-1], (0, 0, 1, 0))
        time = torch.arange(len(steps), device=steps.device)
        before = (time - CHANGE_LAG // 2).clamp(min=0)
        change = steps[(before + CHANGE_LAG).clamp(max=len(steps) - 1)] - steps[before]
        waves = (math.pi * (time[:, None] + 0.5) / len(steps) * time.new_tensor(range(1, WAVES + 1))).cos()

        silence = steps.new_zeros(1, self.sizes["sound"])
        sound = silence if routine.audio is None else self.audio(routine.audio.to(steps))
        clips = min(max(len(routine.clips), self.domain.shortest), self.domain.longest)
        return {
            "look": (ones, normalize(softened)),  # What is seen on average.
            "pairs": (leading, leading),  # What is seen together.
            "change": (ones, change.abs().sqrt()),  # How much each channel moves in about four seconds.
            "order": (heading, movement),  # What follows what.
            "course": (waves, softened),  # What comes early, in the middle and late.
            "sound": (sound.new_ones(len(sound), 1), sound),
            "length": (ones, ones * math.log(clips)),
        }

    def timeline(self, routine: Routine) -> Tensor:
        """The points that each clip adds to each score: `[clips, scores]`."""
        clips = len(routine.clips)
        points = (self.intercept / clips).cpu().double().repeat(clips, 1)
        parts = self.coefficients.split(list(self.sizes.values()))
        for (left, right), part in zip(self.terms(routine).values(), parts, strict=True):
            grid = part.view(left.shape[1], right.shape[1], len(self.intercept))
            points += _share_out(torch.einsum("tp,pqs,tq->ts", left, grid, right) / len(left), clips)
        return points

    def fit(self, dataset: RoutineDataset) -> Tensor:
        """Returns each routine's errors when only earlier competitions are learnt: `[routines, 2]`, of TES
        and PCS. They are NaN for the first competitions.
        """
        self._find_axes(dataset)
        design = torch.empty(len(dataset), len(self.coefficients))
        for row, routine in zip(design, dataset, strict=True):
            means = [(left.T @ right / len(left)).flatten() for left, right in self.terms(routine).values()]
            row.copy_(torch.cat(means))
        centre = design.mean(0)
        scale = self._scales(design.sub_(centre))
        design.mul_(scale)

        kernel = (design @ design.T).double()
        errors, order = [], _competition_numbers(dataset)
        for column, scores in enumerate(dataset.scores.double().T):
            known, duals = scores.isfinite(), torch.zeros_like(scores)
            weights = dataset.weights[known].double() / dataset.weights[known].mean()
            mean = (weights * scores[known]).mean()
            # The 1 is a constant statistic, which lets the intercept leave the mean.
            system = kernel[known][:, known] + 1 + (self.settings.penalty / weights).diag()
            duals[known], stretch = _duals(system, scores[known] - mean)
            if column < len(TOTALS):
                errors.append(stretch * _forecasts(system, scores - mean, order) + mean - scores)
            coefficients = duals.float() @ design * scale
            self.coefficients[:, column] = coefficients
            self.intercept[column] = mean + duals.sum() - centre @ coefficients
        return torch.stack(errors, dim=1)

    def _find_axes(self, dataset: RoutineDataset) -> None:
        self.video.measure(routine.steps() for routine in dataset)
        self.audio.measure(routine.audio for routine in dataset if routine.audio is not None)
        covariance, count = torch.zeros_like(self.axes), 0
        for routine in dataset:
            steps = self.video(routine.steps().to(self.axes))
            steps -= steps.mean(0)
            covariance.addmm_(steps.T, steps)
            count += len(steps)
        covariance = covariance.double() / count
        covariance.diagonal().add_(0.1)  # Beforehand, as dead channels would keep it from converging.
        variances, axes = torch.linalg.eigh(covariance)
        self.axes.copy_(axes.flip(1))
        self.spread.copy_(variances.flip(0).sqrt())

    def _scales(self, centred: Tensor) -> Tensor:
        """A factor for each column of `[routines, statistics]`."""
        scales = []
        variances = (centred.norm(dim=0) ** 2 / len(centred)).split(list(self.sizes.values()))
        for name, variance in zip(self.sizes, variances, strict=True):
            scale = LENGTH_SCALE if name == "length" else math.sqrt(VARIANCES[name] / (variance.sum() + 1e-6))
            scales.append(torch.full_like(variance, scale))
        return torch.cat(scales)


def _duals(system: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """Each routine's dual coefficient, and the stretch in it: as far as leaving one out shows shrinkage."""
    inverse = torch.linalg.inv(system)
    duals = inverse @ scores
    left_out = scores - duals / inverse.diag()
    stretch = (left_out @ scores / (left_out @ left_out + 1e-9)).clamp(1, MAX_STRETCH)
    return duals * stretch, stretch


def _competition_numbers(dataset: RoutineDataset) -> Tensor:
    """`[routines]`: 0 for those of the oldest competition, and so on."""
    by_date = sorted(dataset.examples, key=lambda example: (example.date, example.competition))
    numbers = {name: number for number, name in enumerate(dict.fromkeys(e.competition for e in by_date))}
    return torch.tensor([numbers[example.competition] for example in dataset.examples])


def _forecasts(system: Tensor, scores: Tensor, competitions: Tensor) -> Tensor:
    """Each routine's score as predicted from the competitions before its own.

    In date order, the Cholesky factor's leading rows are the factor of the earlier routines alone, so one
    factorisation gives the forecasts of every competition.
    """
    competitions, order = competitions.sort(stable=True)
    factor = torch.linalg.cholesky_ex(system[order][:, order]).L
    innovations = torch.linalg.solve_triangular(factor, scores[order, None], upper=False)[:, 0]
    earlier = competitions[:, None] > competitions
    forecasts = factor.mul_(earlier) @ innovations
    forecasts[earlier.sum(1) < LEAST_HISTORY * len(order)] = torch.nan
    return forecasts[order.argsort()]


def _share_out(points: Tensor, clips: int) -> Tensor:
    """From `[time, scores]` to `[clips, scores]`, with the same sums."""
    totals = pad(points.cpu().double().cumsum(0), (0, 0, 1, 0)).numpy()
    edges = np.linspace(0, len(points), clips + 1)
    return torch.tensor(np.stack([np.diff(np.interp(edges, range(len(totals)), t)) for t in totals.T], 1))
