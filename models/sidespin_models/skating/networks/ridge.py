"""A ridge regression on statistics of a whole routine.

With a few hundred routines it generalises to new competitions better than a network does. So it teaches the
Mixer, and a score is a blend of both.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.functional import normalize, pad

from sidespin_models.skating.features.dataset import Routine, RoutineDataset, Standardiser, TrainingDomain
from sidespin_models.skating.features.whitening import (
    CHANGE_LAGS,
    WAVES,
    Whitening,
    change,
    root_change,
    waves,
)
from sidespin_models.skating.networks.regression import CHUNK, Landmarks, solve
from sidespin_models.skating.networks.seasons import Seasons
from sidespin_models.skating.settings import SkatingModel

VARIANCES = {
    "look": 1.0,
    "pairs": 0.3,
    "change": 0.3,
    "order": 0.2,
    "course": 0.15,
    "sound": 0.5,
    "slow change": 0.4,
    "changing pairs": 0.3,
}
"""The total variance that each statistic is scaled to, and so its say.

Cross-validated on Fis-V, except for sound, of which Fis-V's features have none.
"""
LENGTH_SCALE = 3.0
"""Log length keeps a fixed scale: it tells a short programme from a free one, and little within either."""
MIRRORED = ("pairs", "order", "changing pairs")
"""These are squares whose lower triangle repeats the upper, so only that is learnt."""
LANDMARKS = 2048


class Ridge(Whitening):
    coefficients: Tensor
    """`[statistics, scores]`."""
    intercept: Tensor
    errors: Tensor
    """After `fit`, each routine's when only earlier competitions are learnt: `[routines, scores]`.

    They are NaN for the first competitions.
    """

    def __init__(self, domain: TrainingDomain, settings: SkatingModel, first_format: bool = False) -> None:
        """Release 0.1.0 wrote the `first_format`, which has every axis and lacks two statistics."""
        width, audio_width = domain.layout.video_width, domain.layout.audio_width
        leading = min(settings.ridge.components, width)
        super().__init__(width, width if first_format else leading)
        self.domain, self.settings = domain, settings.ridge
        self.shapes = {
            "look": (1, width),
            "pairs": (leading, leading),
            "change": (1, width),
            "order": (leading, leading),
            "course": (WAVES, width),
            "sound": (1, audio_width),
            "length": (1, 1),
        }
        if not first_format:
            self.shapes |= {"slow change": (1, width), "changing pairs": (leading, leading)}
        self.sizes = [math.prod(shape) for shape in self.shapes.values()]
        self.audio = Standardiser(audio_width)
        self.seasons = Seasons(len(domain.scores)) if settings.seasons else None
        self.register_buffer("coefficients", torch.zeros(sum(self.sizes), len(domain.scores)))
        self.register_buffer("intercept", torch.zeros(len(domain.scores)))

    def terms(self, routine: Routine) -> list[tuple[Tensor, Tensor]]:
        """Each statistic in `shapes` is the mean over time of an outer product of `[time, p]`, `[time, q]`.

        Being a mean over time is what lets a score be shared out among the clips.
        """
        steps, turned, softened = self.whiten(routine.steps())
        turned, spread = turned[:, : self.settings.components], self.spread[: self.settings.components]
        ones, leading, last = steps.new_ones(len(steps), 1), turned / spread.sqrt(), len(steps) - 1
        movement = (turned - turned.mean(0)) / spread**0.2
        heading = pad(movement[1:], (0, 0, 0, 1)) - pad(movement[:-1], (0, 0, 1, 0))
        quick, slow = (root_change(steps, lag, 0, last) for lag in CHANGE_LAGS)
        seen, changing = normalize(leading), normalize(change(leading, CHANGE_LAGS[0], 0, last))

        silence = steps.new_zeros(1, self.domain.layout.audio_width)
        sound = silence if routine.audio is None else self.audio(routine.audio.to(steps))
        terms = {
            "look": (ones, normalize(softened)),  # What is seen on average.
            "pairs": (seen, seen),  # What is seen together.
            "change": (ones, quick),  # How much each channel moves.
            "slow change": (ones, slow),
            "changing pairs": (changing, changing),  # What moves together.
            "order": (heading, movement),  # What follows what.
            "course": (waves((ones.cumsum(0)[:, 0] - 0.5) / len(steps)), softened),  # What comes when.
            "sound": (sound.new_ones(len(sound), 1), sound),
            "length": (ones, ones * self.domain.log_length(len(routine.clips))),
        }
        return [terms[name] for name in self.shapes]

    def timeline(self, routine: Routine) -> Tensor:
        """The points that each clip adds to each score, in the newest season: `[clips, scores]`."""
        clips, scores = len(routine.clips), len(self.intercept)
        by_length: dict[int, Tensor] = {}
        for (left, right), part in zip(self.terms(routine), self.coefficients.split(self.sizes), strict=True):
            grid = part.view(left.shape[1], right.shape[1], scores).transpose(0, 1).flatten(1)
            points = (left[:, None] @ (right @ grid).view(len(left), -1, scores))[:, 0]
            by_length[len(left)] = points + by_length.get(len(left), 0)
        shared = sum(_share_out(points / length, clips) for length, points in by_length.items())
        return self.intercept.cpu().double() / clips + shared

    def fit(self, dataset: RoutineDataset) -> Self:
        self.measure(dataset)
        self.audio.measure(routine.audio for routine in dataset if routine.audio is not None)
        columns = self._learnt_columns()
        chosen = dataset.spread_rows(LANDMARKS)
        statistics = self._statistics(dataset, chosen, columns)
        centre = statistics.mean(0)
        scale = self._scales(statistics.sub_(centre), columns)
        landmarks = Landmarks(statistics.mul_(scale))

        # Beside the statistics stand a constant, which lets the intercept leave the mean, and the seasons.
        others = torch.ones(len(dataset), 1)
        if self.seasons:
            self.seasons.newest.fill_(max(dataset.dates).toordinal())
            others = torch.cat([others, self.seasons.design(dataset.dates)], 1)
        rank = landmarks.coordinates.shape[1]
        design = pad(others, (rank, 0))
        design[chosen, :rank] = landmarks.coordinates
        noise = self.settings.penalty * dataset.weights.mean() / dataset.weights
        remaining = sorted(set(range(len(dataset))) - set(chosen))
        for start in range(0, len(remaining), CHUNK):
            rows = remaining[start : start + CHUNK]
            statistics = self._statistics(dataset, rows, columns).sub_(centre).mul_(scale)
            design[rows, :rank], missed = landmarks.project(statistics)
            noise[rows] += missed

        means, weights, self.errors = _solve_marks(design, dataset, noise)
        coefficients = landmarks.coefficients(weights[:rank]) * scale[:, None]
        self.coefficients[columns] = coefficients.to(self.coefficients)
        self.intercept.copy_(means + weights[rank] - centre @ coefficients)
        if self.seasons:
            self.seasons.coefficients.copy_(weights[rank + 1 :])
        return self

    def save(self, path: Path) -> None:
        save_file(self.state_dict() | {"errors": self.errors}, path)

    def load(self, path: Path) -> Self:
        """In place of `fit`."""
        tensors = load_file(path)
        self.errors = tensors.pop("errors")
        self.load_state_dict(tensors)
        return self

    def _learnt_columns(self) -> Tensor:
        masks = [
            torch.ones(shape).triu() if name in MIRRORED else torch.ones(shape)
            for name, shape in self.shapes.items()
        ]
        return torch.cat([mask.flatten() for mask in masks]).nonzero()[:, 0]

    def _statistics(self, dataset: RoutineDataset, rows: Sequence[int], columns: Tensor) -> Tensor:
        """`[rows, columns]`."""
        statistics = torch.empty(len(rows), len(columns))
        for out, row in zip(statistics, rows, strict=True):
            means = [(left.T @ right).flatten() / len(left) for left, right in self.terms(dataset[row])]
            torch.index_select(torch.cat(means).cpu(), 0, columns, out=out)
        return statistics

    def _scales(self, centred: Tensor, columns: Tensor) -> Tensor:
        """A factor for each column of `[routines, columns]`."""
        statistic = torch.repeat_interleave(torch.tensor(self.sizes))[columns]
        found = torch.zeros(len(self.sizes)).index_add(0, statistic, centred.norm(dim=0) ** 2 / len(centred))
        scales = [
            LENGTH_SCALE if name == "length" else math.sqrt(VARIANCES[name] / (variance + 1e-6))
            for name, variance in zip(self.shapes, found.tolist(), strict=True)
        ]
        return torch.tensor(scales)[statistic]


def _solve_marks(design: Tensor, dataset: RoutineDataset, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each score's mean, its weights `[columns, scores]`, and the errors of its forecasts.

    Scores that the same routines have, such as TES and PCS, share one solution.
    """
    scores, given = dataset.scores, dataset.scores.isfinite()
    counted = dataset.weights[:, None] * given
    means = (counted * scores.nan_to_num()).sum(0) / counted.sum(0)
    weights, errors = torch.zeros(design.shape[1], len(means)), torch.full_like(scores, torch.nan)
    for known in given.unique(dim=1).T:
        rows, columns = known.nonzero(), (given == known[:, None]).all(0).nonzero()[:, 0]
        centred, places = (scores - means)[rows, columns], known.cumsum(0) - 1
        competitions = [places[each[known[each]]] for each in dataset.competitions if known[each].any()]
        solution = solve(design[known], centred, noise[known], competitions)
        weights[:, columns], errors[rows, columns] = solution.weights, solution.forecasts - centred
    return means, weights, errors


def _share_out(points: Tensor, clips: int) -> Tensor:
    """From `[time, scores]` to `[clips, scores]`, with the same sums."""
    totals = pad(points.cpu().double().cumsum(0), (0, 0, 1, 0)).numpy()
    edges, times = np.linspace(0, len(points), clips + 1), np.arange(len(totals))
    return torch.tensor(np.diff([np.interp(edges, times, total) for total in totals.T]).T)
