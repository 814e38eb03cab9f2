"""Keeps a model from being tested on a performance that it has learnt from."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from sidespin.evaluation.splits import Split
from sidespin.interface.samples import Footage, Sample
from sidespin.interface.sport import Sport


def held_out_copies(sport: Sport, split: Split, features: Sequence[Path]) -> list[tuple[Sample, Sample]]:
    """Each held-out sample that repeats an earlier one, with that one. `features` are of `split.samples`."""
    samples, first = split.samples, len(split.train)
    found = sport.family.near_duplicates(features[first:], features)
    return [(samples[first + copy], samples[other]) for copy, other in found if other < first + copy]


def unseen(
    test: Sequence[Footage], learnt: Sequence[Footage], near_duplicates: Sequence[tuple[Footage, Footage]]
) -> list[int]:
    """The indices of the test footage that has not been learnt from, under any cut or as another upload."""
    by_file = defaultdict(list)
    for footage in learnt:
        by_file[footage.md5].append(footage)

    def is_seen(footage: Footage) -> bool:
        return any(map(footage.repeats, by_file[footage.md5]))

    copies = {footage for pair in near_duplicates if any(map(is_seen, pair)) for footage in pair}
    return [index for index, footage in enumerate(test) if not is_seen(footage) and footage not in copies]
