"""Scores found strokes against labelled ones, each of which may be matched once."""

from collections.abc import Sequence

TOLERANCE = 0.12
"""In seconds. Contact times that are worked out from bounces are no more exact than this."""

# Sheets round their times, which must not turn three frames at 25 a second into a miss.
_ROUNDING = 1e-6


def match_times(
    found: Sequence[float], labelled: Sequence[float], tolerance: float = TOLERANCE
) -> list[tuple[int, int]]:
    """As many pairs (index in `found`, index in `labelled`) as can lie within the tolerance.

    On a line, it is enough to give each label in turn the earliest time that is free and in reach.
    """
    reach = tolerance + _ROUNDING
    free = sorted(range(len(found)), key=found.__getitem__, reverse=True)
    pairs = []
    for label in sorted(range(len(labelled)), key=labelled.__getitem__):
        while free and found[free[-1]] < labelled[label] - reach:
            free.pop()
        if free and found[free[-1]] <= labelled[label] + reach:
            pairs.append((free.pop(), label))
    return pairs


def f1_score(matched: int, found: int, labelled: int) -> float:
    """Finding nothing where nothing is labelled is perfect."""
    return 2 * matched / (found + labelled) if found + labelled else 1.0
