"""How the level of the marks moves from season to season."""

import datetime
from collections.abc import Sequence

import torch
from torch import Tensor, nn

YEARS = 12
DAYS_A_YEAR = 365.25
_TREND, _DRIFT = 0.02, 0.05
"""The expected squares of the yearly trend and of a year's departure from it, on the ridge's scale."""


class Seasons(nn.Module):
    """The level, beside that of the newest training routine. The trend is followed for one year beyond it."""

    newest: Tensor
    """That routine's day, as an ordinal."""
    coefficients: Tensor
    """`[YEARS + 1, scores]`."""

    def __init__(self, scores: int) -> None:
        super().__init__()
        self.register_buffer("newest", torch.zeros((), dtype=torch.long))
        self.register_buffer("coefficients", torch.zeros(YEARS + 1, scores))

    def design(self, dates: Sequence[datetime.date | None]) -> Tensor:
        """`[dates, YEARS + 1]`: the age, and how much of each year it spans. No date counts as the newest."""
        newest = int(self.newest)
        days = torch.tensor([newest - date.toordinal() if date else 0 for date in dates])
        age = (days[:, None] / DAYS_A_YEAR).clamp(-1, YEARS)
        return torch.cat([_TREND**0.5 * age, _DRIFT**0.5 * (age - torch.arange(YEARS)).clamp(0, 1)], 1)

    def forward(self, dates: Sequence[datetime.date | None]) -> Tensor:
        """The points that the season adds: `[dates, scores]`, on the CPU."""
        return self.design(dates) @ self.coefficients.cpu()
