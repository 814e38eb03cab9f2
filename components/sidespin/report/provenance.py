"""What the model learnt from, and how the test set differs from it."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean, pstdev
from typing import Any

from sidespin.evaluation.splits import Split
from sidespin.interface.panels import Table
from sidespin.interface.samples import Sample

MAX_NAMED = 6
MAX_UNFOLDED = 10


def split_table(split: Split) -> Table:
    parts = {"Training": split.train, "Validation": split.validation, "Test": split.test}
    rows = [(name, len(samples), *_span(samples)) for name, samples in parts.items()]
    return Table(["Part", "Samples", "Dates", "Competitions"], rows)


def _span(samples: Sequence[Sample]) -> tuple[str | None, str | None]:
    if not samples:
        return None, None
    dates = sorted({sample.date for sample in samples})
    names = list(dict.fromkeys(sample.competition for sample in samples))
    return (
        f"{dates[0]} to {dates[-1]}" if len(dates) > 1 else str(dates[0]),
        ", ".join(names) if len(names) <= MAX_NAMED else f"{len(names)}, from {names[0]} to {names[-1]}",
    )


def label_drift(split: Split) -> list[Table]:
    """One table for all numeric targets, and one for each target that is a class. A list is counted."""
    scores, tables = [], []
    for target in dict.fromkeys(name for sample in split.train for name in sample.targets):
        train, test = (
            [_counted(sample.targets[target]) for sample in part if target in sample.targets]
            for part in (split.train, split.test)
        )
        if test and isinstance(train[0], str):
            tables.append(_class_shares(target, train, test))
        elif test:
            spread = pstdev(train)
            shift = f"{(fmean(test) - fmean(train)) / spread:+.2f}" if spread else None
            scores.append((target.replace("_", " "), fmean(train), spread, fmean(test), pstdev(test), shift))
    header = ["Label", "Training mean", "Training spread", "Test mean", "Test spread", "Shift, in spreads"]
    return [Table(header, scores), *tables] if scores else tables


def _counted(target: Any) -> Any:
    return len(target) if isinstance(target, list) else target


def _class_shares(target: str, train: Sequence[Any], test: Sequence[Any]) -> Table:
    before, after = Counter(train), Counter(test)
    shares = {name: (before[name] / len(train), after[name] / len(test)) for name in sorted(before | after)}
    rows = [
        (name, before[name], f"{old:.0%}", after[name], f"{new:.0%}", f"{round(100 * (new - old)):+}")
        for name, (old, new) in shares.items()
    ]
    header = [target.capitalize(), "In training", "Share of training", "In test", "Share of test", "Change"]
    return Table(header, rows, f"Shares of the {len(rows)} classes" if len(rows) > MAX_UNFOLDED else "")
