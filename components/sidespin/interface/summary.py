"""One answer as the upload page shows it. Everything in it is shown as text, never as markup."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sidespin.interface.panels import Table


@dataclass(frozen=True)
class KeyFigure:
    name: str
    value: str
    detail: str = ""
    """Such as its interval."""


@dataclass(frozen=True)
class AnswerTimeline:
    caption: str
    unit: str
    """Of the positions, such as `seconds`."""
    positions: Sequence[float]
    """Increasing, and at least two."""
    series: Mapping[str, Sequence[float]]
    """By name, a value for each position."""


@dataclass(frozen=True)
class AnswerSummary:
    figures: Sequence[KeyFigure]
    """The first is the headline."""
    caption: str
    """How to read the figures, in a sentence or two."""
    probabilities: Mapping[str, float] = field(default_factory=dict)
    timeline: AnswerTimeline | None = None
    table: Table | None = None
