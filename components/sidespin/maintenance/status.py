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
from sidespin.registry.ledger import Standing
from sidespin.settings import Settings
from sidespin.sports import sport_named
from sidespin.storage import open_store
from sidespin.storage.base import ReadOnlyStore


class VersionStatus(BaseModel):
    version: int
    standing: Standing
    verdict: Verdict
    experiment: bool
    metrics: dict[str, float]
    tested_on: list[str]
    """The competitions that `metrics` are from."""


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
    scheduled = {entry.version for entry in ledger.entries if entry.candidate and entry.candidate.scheduled}
    return SportStatus(
        champion=ledger.champion,
        waiting=[version for version in ledger.candidates if ledger.standing(version) == "waiting"],
        versions=[
            VersionStatus(
                version=version,
                standing=ledger.standing(version),
                verdict=candidate.verdict,
                experiment=version not in scheduled,
                metrics=candidate.metrics,
                tested_on=candidate.tested_on,
            )
            for version, candidate in sorted(ledger.candidates.items())
        ],
        data_version=data.number,
        competitions=[
            CompetitionStatus(name=name, date=date, samples=n) for (name, date), n in sizes.items()
        ],
        quarantined=dataset.quarantined + [row for upload in refused for row in upload.quarantined],
        held_back=dataset.held_back | {upload.competition: upload.reason for upload in refused},
    )
