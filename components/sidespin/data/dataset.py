"""All of a sport's competitions together, with the checks that need them all."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from sidespin.data.validation import UNDATED, Validation, date_problem, validated
from sidespin.data.versions import CompetitionEntry
from sidespin.hashing import digest
from sidespin.interface.samples import Quarantined, Sample
from sidespin.interface.sport import Sport
from sidespin.storage.base import Store
from sidespin.storage.keys import validation_key
from sidespin_models.recipe import Section


@dataclass(frozen=True)
class Dataset:
    samples: list[Sample]
    """Oldest competition first, in an order that does not depend on the sheets'."""
    quarantined: list[Quarantined]
    held_back: dict[str, str]
    """Why a competition is left out altogether."""


def load_dataset(
    store: Store, sport: Sport, settings: Section, competitions: Mapping[str, CompetitionEntry]
) -> Dataset:
    """Join the competitions' validations. Opens no sheet or video that has been validated before."""
    order = sorted(competitions, key=lambda name: (competitions[name].first_version, name))
    names = [validation_key(competitions[name].snapshot, settings, sport.labels.REVISION) for name in order]
    samples: list[Sample] = []
    quarantined: list[Quarantined] = []
    held_back = {}
    media_info = []
    for name, found in zip(order, Validation.find_all(store, names), strict=True):
        validation = found or validated(store, sport, settings, competitions[name].snapshot)
        if validation.unreadable:
            held_back[name] = validation.unreadable
        elif not validation.samples and not validation.quarantined:
            held_back[name] = f"{name} has no labelled rows. Fill in its sheet, or use `sidespin predict`."
        quarantined += validation.quarantined
        for sample in validation.samples:
            media_info.append({role: validation.media_info[md5] for role, md5 in sample.files.items()})
            undated = sample.date == UNDATED
            samples.append(
                sample.model_copy(update={"date": competitions[name].first_added}) if undated else sample
            )

    parsed = [sport.parse(sample) for sample in samples]
    reasons = sport.labels.review_files(parsed, media_info) | _impossible_dates(samples)
    reasons |= _duplicates(samples, sport.noun) | sport.labels.review(parsed, settings)
    quarantined += [quarantine(samples[index], reason) for index, reason in sorted(reasons.items())]
    samples = [sample for index, sample in enumerate(samples) if index not in reasons]
    held_back |= _mostly_bad(samples, quarantined, sport.noun)
    samples = [sample for sample in samples if sample.competition not in held_back]
    samples.sort(key=lambda sample: (sample.date, sample.competition, sample.video, digest(sample.cut)))
    return Dataset(samples, quarantined, held_back)


def quarantine(sample: Sample, reason: str) -> Quarantined:
    return Quarantined(competition=sample.competition, video=sample.video, where=sample.where, reason=reason)


def _impossible_dates(samples: list[Sample]) -> dict[int, str]:
    """Judged at each use, as a validation is kept for longer than a day."""
    dates = {
        index: sample.details["date"] for index, sample in enumerate(samples) if "date" in sample.details
    }
    problems = {date: date_problem(date) for date in set(dates.values())}
    return {index: problem for index, date in dates.items() if (problem := problems[date])}


def _duplicates(samples: list[Sample], noun: str) -> dict[int, str]:
    firsts: dict[str, Sample] = {}
    reasons = {}
    for index, sample in enumerate(samples):
        first = firsts.setdefault(sample.content, sample)
        if first is not sample:
            reasons[index] = (
                f"It is a duplicate: the same content as {first.competition}/{first.video} ({first.where}). "
                f"Take one of the two {noun}s out of its sheet."
            )
    return reasons


def _mostly_bad(samples: list[Sample], quarantined: list[Quarantined], noun: str) -> dict[str, str]:
    good = Counter(sample.competition for sample in samples)
    bad = Counter(row.competition for row in quarantined)
    examples = {row.competition: row for row in reversed(quarantined)}
    return {
        name: f"{count} of the {count + good[name]} {noun}s of {name} are bad. Correct them, and add it "
        f"again. One is at {examples[name].where}: {examples[name].reason}"
        for name, count in bad.items()
        if count > good[name]
    }
