"""The live model's record, on the newest data."""

from sidespin.data.dataset import load_dataset
from sidespin.data.versions import newest_version
from sidespin.evaluation.track_record import CompetitionRecord
from sidespin.registry.ledger import read_ledger
from sidespin.runs.live_answers import live_record
from sidespin.settings import Settings
from sidespin.sports import sport_named
from sidespin.storage import open_store
from sidespin.storage.base import ReadOnlyStore


def monitor(settings: Settings, name: str) -> list[CompetitionRecord]:
    store, sport = ReadOnlyStore(open_store(settings.store)), sport_named(name)
    competitions = newest_version(store).of(name).competitions
    samples = load_dataset(store, sport, settings.of(name).labels, competitions).samples
    ledger = read_ledger(store, name)
    champions = [ledger.candidate(version).training for version in ledger.champions]
    return live_record(store, sport, champions, samples)
