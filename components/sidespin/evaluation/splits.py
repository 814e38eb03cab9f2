"""Divides samples into train, validation and test, so that the test set is like the next competition."""

from collections import Counter
from collections.abc import Callable, Container, Sequence
from typing import Literal, Self

from pydantic import BaseModel

from sidespin.hashing import digest
from sidespin.interface.samples import Sample
from sidespin.interface.settings import SplitSettings
from sidespin_models.errors import InputError

MIN_SAMPLES = 4
_MIN_TRAIN = 3
_TEST_SHARE = 0.25
_VALIDATION_SHARE = 0.15


class Split(BaseModel, frozen=True):
    method: Literal["competition", "column", "athlete"]
    """`athlete` is for too few competitions, and proves nothing about the next one."""
    train: list[Sample]
    validation: list[Sample]
    test: list[Sample]

    @property
    def samples(self) -> list[Sample]:
        return self.train + self.validation + self.test

    def without_held_out(self, contents: Container[str]) -> Self:
        kept = (
            [sample for sample in part if sample.content not in contents]
            for part in (self.validation, self.test)
        )
        return self.model_copy(update=dict(zip(("validation", "test"), kept, strict=True)))

    @property
    def shared_competitions(self) -> list[str]:
        """Those with samples both in the test set and outside it."""
        outside = {sample.competition for sample in self.train + self.validation}
        return sorted(outside & {sample.competition for sample in self.test})


def split(samples: Sequence[Sample], settings: SplitSettings, athlete: str) -> Split:
    """`athlete` is the detail that names who performs."""
    samples = sorted(samples, key=lambda sample: (sample.date, sample.competition))
    if follows_column(samples, settings):
        return _by_column(samples, settings, athlete)
    rest = [sample for sample in samples if marked(sample, settings) in (None, "train")]
    if len(rest) < MIN_SAMPLES:
        return _by_column(samples, settings, athlete)
    parts = _by_competition(rest, settings, athlete) or _by_athlete(rest, athlete)
    held_out = {
        name: [*(sample for sample in samples if marked(sample, settings) == name), *part]
        for name, part in (("validation", parts.validation), ("test", parts.test))
    }
    return parts.model_copy(update=held_out)


def with_validation(
    samples: Sequence[Sample], settings: SplitSettings, athlete: str
) -> tuple[list[Sample], list[Sample]]:
    """Train and validation, for samples from which a test set has been taken in some other way."""
    samples = sorted(samples, key=lambda sample: (sample.date, sample.competition))
    names = list(dict.fromkeys(sample.competition for sample in samples))
    for validated in range(_validation_window(len(names), settings), 0, -1):
        newest = set(names[-validated:])
        train = [sample for sample in samples if sample.competition not in newest]
        if len(train) >= max(len(samples) / 2, _MIN_TRAIN):
            return train, samples[len(train) :]
    return _carve(samples, _VALIDATION_SHARE, athlete)


def marked(sample: Sample, settings: SplitSettings) -> str | None:
    """The part that the sample's sheet gives it."""
    return sample.details.get("split") if settings.use_column else None


def follows_column(samples: Sequence[Sample], settings: SplitSettings) -> bool:
    """Whether the column alone decides. In a few sheets, it only adds their rows to what is held out."""
    with_column = {sample.competition for sample in samples if marked(sample, settings)}
    return 2 * sum(sample.competition in with_column for sample in samples) > len(samples)


def _by_column(samples: list[Sample], settings: SplitSettings, athlete: str) -> Split:
    """Rows that name no split train. A part that no row names is carved from those that train."""
    train, validation, test = (
        [sample for sample in samples if sample.details.get("split", "train") == part]
        for part in ("train", "validation", "test")
    )
    if len(train) < (_MIN_TRAIN if test else MIN_SAMPLES):
        raise InputError(
            f"The sheets' split column leaves only {len(train)} rows to train on. "
            "Mark more rows as train, or set split.use_column to false."
        )
    if not test:
        carved = _by_competition(train, settings, athlete) or _by_athlete(train, athlete)
        if not validation:
            return carved
        method: Literal["column", "athlete"] = "athlete" if carved.method == "athlete" else "column"
        return Split(
            method=method, train=carved.train + carved.validation, validation=validation, test=carved.test
        )
    if not validation:
        train, validation = _carve(train, _VALIDATION_SHARE, athlete)
    return Split(method="column", train=train, validation=validation, test=test)


def _by_competition(samples: list[Sample], settings: SplitSettings, athlete: str) -> Split | None:
    sizes = Counter(sample.competition for sample in samples)
    names = list(sizes)
    tested = max(settings.min_test, min(settings.max_test, round(len(names) / 3)))
    validated = _validation_window(len(names), settings)

    def half_trains() -> bool:
        trained = sum(sizes[name] for name in names[: -tested - validated])
        return trained >= max(len(samples) / 2, _MIN_TRAIN)

    while not half_trains() and validated > 1:
        validated -= 1
    while not half_trains() and tested > settings.min_test:
        tested -= 1
    if not half_trains():
        validated = 0  # The test window matters most, so validation is carved from train.
    if not half_trains():
        return None

    rest, test = _parted(samples, lambda sample: sample.competition in names[-tested:])
    if validated:
        train, validation = _parted(rest, lambda sample: sample.competition in names[-tested - validated :])
    else:
        train, validation = _carve(rest, _VALIDATION_SHARE, athlete)
    return Split(method="competition", train=train, validation=validation, test=test)


def _validation_window(competitions: int, settings: SplitSettings) -> int:
    return max(1, min(settings.max_validation, competitions // 6))


def _by_athlete(samples: list[Sample], athlete: str) -> Split:
    rest, test = _carve(samples, _TEST_SHARE, athlete)
    train, validation = _carve(rest, _VALIDATION_SHARE, athlete)
    return Split(method="athlete", train=train, validation=validation, test=test)


def _carve(samples: list[Sample], share: float, athlete: str) -> tuple[list[Sample], list[Sample]]:
    """Take about a share away: whole athletes if they are many enough, else whole videos, else samples.

    Groups are taken in the order of their hashes, so the same ones stay held out as data is added.
    """
    most = min(int(2 * share * len(samples)), len(samples) - _MIN_TRAIN)
    groupings: tuple[Callable[[Sample], str], ...] = (
        lambda sample: str(sample.details.get(athlete, sample.files["video"])).casefold(),
        lambda sample: sample.files["video"],
        lambda sample: sample.content,
    )
    for group_of in groupings:
        sizes = Counter(map(group_of, samples))
        taken: set[str] = set()
        count = 0
        for group in sorted(sizes, key=digest):
            if count < share * len(samples) and count + sizes[group] <= most:
                taken.add(group)
                count += sizes[group]
        if count >= share * len(samples) / 2:
            break
    return _parted(samples, lambda sample: group_of(sample) in taken)


def _parted(samples: list[Sample], chosen: Callable[[Sample], bool]) -> tuple[list[Sample], list[Sample]]:
    return [sample for sample in samples if not chosen(sample)], list(filter(chosen, samples))
