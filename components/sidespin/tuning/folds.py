"""Divides samples into folds of whole competitions."""

import random
from collections import Counter
from collections.abc import Sequence

from sidespin.evaluation.splits import Split, with_validation
from sidespin.interface.samples import Sample
from sidespin.interface.settings import SplitSettings
from sidespin.interface.sport import Sport


def competition_folds(
    sport: Sport, samples: Sequence[Sample], folds: int, cut: int = 0, settings: SplitSettings | None = None
) -> list[Split]:
    """Each competition is tested in one fold. Each `cut` deals them differently, and always the same way.

    There are no more folds than competitions, and they hold about equally many samples.
    """
    sizes = Counter(sample.competition for sample in samples)
    names = sorted(sizes)
    random.Random(cut).shuffle(names)
    dealt: list[set[str]] = [set() for _ in range(min(folds, len(names)))]
    for name in names:
        min(dealt, key=lambda fold: sum(sizes[each] for each in fold)).add(name)
    return [
        fold_of(
            sport,
            [sample for sample in samples if sample.competition not in tested],
            [sample for sample in samples if sample.competition in tested],
            settings,
        )
        for tested in dealt
    ]


def fold_of(
    sport: Sport, learnt: Sequence[Sample], test: Sequence[Sample], settings: SplitSettings | None = None
) -> Split:
    """A fold whose validation set is taken from `learnt` as a run takes it."""
    train, validation = with_validation(learnt, settings or SplitSettings(), sport.athlete)
    return Split(method="competition", train=train, validation=validation, test=list(test))
