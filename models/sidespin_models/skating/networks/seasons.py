"""How the level of the marks moves from season to season."""

import datetime
from collections.abc import Sequence

import torch
from torch import Tensor, nn

YEARS = 12
DAYS_A_YEAR = 365.25
_AHEAD = 0.25
"""Years for which the trend is followed: about the time to the next competition."""
_TREND, _DRIFT = 0.02, 0.05
"""The expected squares of the yearly trend and of a year's departure from it, on the ridge's scale."""


class Seasons(nn.Module):
    """The level, beside that of the newest training routine.

    All later routines, and those without a date, have one level, so that a new file scores the same alone as
    in a dated sheet.
    """

    newest: Tensor
    """That routine's day, as an ordinal."""
    coefficients: Tensor
    """`[YEARS + 1, scores]`."""

    def __init__(self, scores: int) -> None:
        super().__init__()
        self.register_buffer("newest", torch.zeros((), dtype=torch.long))
        self.register_buffer("coefficients", torch.zeros(YEARS + 1, scores))

    def design(self, dates: Sequence[datetime.date | None]) -> Tensor:
        """`[dates, YEARS + 1]`: the age, and how much of each year it spans."""
        newest = int(self.newest)
        days = torch.tensor([newest - date.toordinal() if date else -1 for date in dates])
        age = (days / DAYS_A_YEAR).clamp(max=YEARS).where(days >= 0, -_AHEAD)[:, None]
        return torch.cat([_TREND**0.5 * age, _DRIFT**0.5 * (age - torch.arange(YEARS)).clamp(0, 1)], 1)

    def forward(self, dates: Sequence[datetime.date | None]) -> Tensor:
        """The points that the season adds: `[dates, scores]`, on the CPU."""
        return self.design(dates) @ self.coefficients.cpu()
