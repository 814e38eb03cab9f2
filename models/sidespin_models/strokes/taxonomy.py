"""What a stroke label is made of, and which combinations exist. Labels arrive in canonical spelling."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

HANDS = ("Forehand", "Backhand")
TECHNIQUES = {
    "Serve": ("Backspin", "Loop", "Sidespin", "Topspin"),
    "Offensive": ("Hit", "Loop", "Flip"),
    "Defensive": ("Push", "Block", "Backspin"),
}
"""The paper's prior knowledge: the techniques that each type allows."""

STROKES = tuple(
    f"{kind} {hand} {technique}"
    for kind, techniques in TECHNIQUES.items()
    for hand in HANDS
    for technique in techniques
)
"""MediaEval's 20 classes."""

NEGATIVE = "Negative"
"""The optional class for a clip without a stroke."""


class LabelParts(NamedTuple):
    """A label's three parts. One that the label lacks is empty."""

    type: str
    hand: str
    technique: str


PARTS = LabelParts._fields


def split(label: str) -> LabelParts:
    """Cut a label at the word that names the hand. A label without one, such as `Negative`, is all type."""
    words = label.split()
    for place, word in enumerate(words):
        if word in HANDS:
            return LabelParts(" ".join(words[:place]), word, " ".join(words[place + 1 :]))
    return LabelParts(label, "", "")


@dataclass(frozen=True)
class Taxonomy:
    """The strokes that exist. Any other combination of their parts is impossible."""

    labels: tuple[str, ...] = STROKES

    @classmethod
    def of(cls, labels: Iterable[str]) -> Self:
        """The taxonomy that a user's own labels give, in alphabetical order."""
        return cls(tuple(sorted(set(labels))))

    def values(self, part: str) -> tuple[str, ...]:
        """What `type`, `hand` or `technique` can be, in alphabetical order."""
        return tuple(sorted({getattr(split(label), part) for label in self.labels}))

    def codes(self, part: str) -> list[int]:
        """For each label, the place of its part among `values(part)`."""
        values = self.values(part)
        return [values.index(getattr(split(label), part)) for label in self.labels]
