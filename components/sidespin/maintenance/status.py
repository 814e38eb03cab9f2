"""Where a sport stands: its champion, its candidates and its data."""

import datetime
from collections import Counter

from pydantic import BaseModel

from sidespin.data.dataset import load_dataset
from sidespin.data.ingestor import Ingestor
from sidespin.data.versions import newest_version
from sidespin.interface.checks import Verdict
from sidespin.interface.samples import Quarantined
from sidespin.registry.alias import compared_ledger
from sidespin.registry.ledger import HeadToHead, Ledger, Standing
from sidespin.registry.standing import standing_of
from sidespin.settings import Settings
from sidespin.sports import sport_named
from sidespin.storage import open_store
from sidespin.storage.base import ReadOnlyStore, Store


class VersionStatus(BaseModel):
    version: int
    standing: Standing
    verdict: Verdict
    experiment: bool
    settings: list[str]
    """What was set for an experiment."""
    metrics: dict[str, float]
    tested_on: list[str]
    """The competitions that `metrics` are from."""
    test_set: str
    """The same, in short."""
    head_to_head: HeadToHead | None


class CompetitionStatus(BaseModel):
    name: str
    date: datetime.date
    samples: int


class SportStatus(BaseModel):
    champion: int | None
    waiting: list[int]
    versions: list[VersionStatus]
    data_version: int
    competitions: list[CompetitionStatus]
    quarantined: list[Quarantined]
    held_back: dict[str, str]


def sport_status(settings: Settings, sport: str) -> SportStatus:
    store, ledger = ReadOnlyStore(open_store(settings.store)), compared_ledger(settings, sport)
    data = newest_version(store)
    dataset = load_dataset(store, sport_named(sport), settings.of(sport).labels, data.of(sport).competitions)
    refused = Ingestor(store, sport_named(sport), settings.of(sport).labels).refusals()
    sizes = Counter((sample.competition, sample.date) for sample in dataset.samples)
    return SportStatus(
        champion=ledger.champion,
        waiting=[version for version in ledger.candidates if ledger.standing(version) == "waiting"],
        versions=[_version_status(store, ledger, version) for version in sorted(ledger.candidates)],
        data_version=data.number,
        competitions=[
            CompetitionStatus(name=name, date=date, samples=n) for (name, date), n in sizes.items()
        ],
        quarantined=dataset.quarantined + [row for upload in refused for row in upload.quarantined],
        held_back=dataset.held_back | {upload.competition: upload.reason for upload in refused},
    )


def _version_status(store: Store, ledger: Ledger, version: int) -> VersionStatus:
    standing, candidate = standing_of(store, ledger, version), ledger.candidate(version)
    return VersionStatus(
        version=version,
        standing=standing.kind,
        verdict=candidate.verdict,
        experiment=bool(standing.experiment),
        settings=standing.experiment,
        metrics=candidate.metrics,
        tested_on=candidate.tested_on,
        test_set=candidate.test_set,
        head_to_head=candidate.head_to_head,
    )
