"""Where a sport stands: its champion, its candidates and its data."""

import datetime
from collections import Counter

from pydantic import BaseModel

from sidespin.data.archive import gather
from sidespin.data.versions import newest_version
from sidespin.gate.verdict import Verdict
from sidespin.registry.alias import reconcile
from sidespin.registry.ledger import Standing
from sidespin.samples import Quarantined
from sidespin.settings import Settings
from sidespin.sports import sport_named
from sidespin.steps.ingest import admission_for
from sidespin.storage import open_store


class VersionOverview(BaseModel):
    version: int
    standing: Standing
    verdict: Verdict
    experiment: bool
    metrics: dict[str, float]


class CompetitionOverview(BaseModel):
    name: str
    date: datetime.date
    samples: int


class Overview(BaseModel):
    champion: int | None
    waiting: list[int]
    versions: list[VersionOverview]
    data_version: int
    competitions: list[CompetitionOverview]
    quarantined: list[Quarantined]
    held_back: dict[str, str]


def overview(settings: Settings, sport: str) -> Overview:
    store, ledger = open_store(settings.store), reconcile(settings, sport)
    data = newest_version(store)
    archive = gather(store, sport_named(sport), settings.of(sport).labels, data.of(sport).competitions)
    refused = admission_for(settings, sport).refusals()
    sizes = Counter((sample.competition, sample.date) for sample in archive.samples)
    scheduled = {entry.version for entry in ledger.entries if entry.proposal and entry.proposal.scheduled}
    return Overview(
        champion=ledger.champion,
        waiting=[version for version in ledger.proposals if ledger.standing(version) == "waiting"],
        versions=[
            VersionOverview(
                version=version,
                standing=ledger.standing(version),
                verdict=proposal.verdict,
                experiment=version not in scheduled,
                metrics=proposal.metrics,
            )
            for version, proposal in sorted(ledger.proposals.items())
        ],
        data_version=data.number,
        competitions=[
            CompetitionOverview(name=name, date=date, samples=n) for (name, date), n in sizes.items()
        ],
        quarantined=archive.quarantined + [row for upload in refused for row in upload.quarantined],
        held_back=archive.held_back | {upload.competition: upload.reason for upload in refused},
    )
