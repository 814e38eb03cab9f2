"""Takes competitions into a new data version, from the inbox or from named folders, and out of it."""

import datetime
import difflib
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import ClassVar

from pydantic import BaseModel

from sidespin.data.archive import Archive, gather
from sidespin.data.receipts import Receipt, receipt_name, take_snapshot
from sidespin.data.sources import Source, is_clutter
from sidespin.data.validation import UNDATED, validated
from sidespin.data.versions import DataVersion, Holdings, Listing, Snapshot, change_data, newest_version
from sidespin.hashing import digest
from sidespin.notices import notify
from sidespin.progress import tracked
from sidespin.samples import Quarantined
from sidespin.settings import Settings
from sidespin.sports import sport_named
from sidespin.storage import open_store
from sidespin.storage.records import Record
from sidespin.storage.store import Entry, Store
from sidespin_models.errors import InputError

log = logging.getLogger(__name__)


class HeldBack(Record):
    """The last upload of a competition, if it was refused. An earlier, accepted one stays in use."""

    FOLDER: ClassVar[str] = "data/held-back"
    REBUILDABLE: ClassVar[bool] = True

    competition: str
    reason: str
    quarantined: list[Quarantined]


class Intake(BaseModel):
    data_version: int
    changed: bool = False
    accepted: int = 0
    quarantined: list[Quarantined] = []
    held_back: dict[str, str] = {}
    waiting: list[str] = []
    """Inbox competitions that are still being uploaded."""
    warnings: list[str] = []


def look(settings: Settings, sport: str) -> list[str]:
    """The inbox's competitions that are new or changed since they were last taken in. Reads no file."""
    store, inbox = open_store(settings.store), open_store(settings.inbox)
    entries: dict[str, list[Entry]] = defaultdict(list)
    for entry in inbox.entries(f"{sport_named(sport).name}/"):
        _, name, *path = entry.key.split("/")
        if path and not is_clutter(name):
            entries[name].append(entry)
    sources = {name: Source.of(inbox, f"{sport}/{name}/", found) for name, found in sorted(entries.items())}
    receipts = Receipt.find_all(store, [receipt_name(sport, source) for source in sources.values()])
    return [
        name
        for (name, source), receipt in zip(sources.items(), receipts, strict=True)
        if source.entries and (receipt is None or receipt.stamp != source.stamp)
    ]


def ingest(settings: Settings, sport: str, competitions: Sequence[str]) -> Intake:
    """Take competitions from the inbox. One that is still being uploaded waits for the next look."""
    store, inbox = open_store(settings.store), open_store(settings.inbox)
    removed = newest_version(store).of(sport).removed
    sources = [
        Source.of(inbox, f"{sport}/{name}/", inbox.entries(f"{sport}/{name}/")) for name in competitions
    ]
    newest = max((source.changed for source in sources), default=0.0)
    time.sleep(max(0.0, settings.schedule.settle_seconds - max(0.0, time.time() - newest)))

    arrivals, waiting = [], []
    for source in tracked(sources, "Ingesting"):
        earlier = Receipt.find(store, receipt_name(sport, source))
        receipt = _finished_upload(settings, sport, source)
        if receipt is None:
            log.info("%s is still being uploaded, and waits for the next look.", source.url)
            waiting.append(source.name)
        elif receipt.snapshot in (earlier and earlier.snapshot, removed.get(source.name)):
            receipt.save(store, receipt_name(sport, source))
        else:
            arrivals.append((source, receipt))
    return _admit(settings, sport, arrivals).model_copy(update={"waiting": waiting})


def add(settings: Settings, sport: str, locations: Sequence[str]) -> Intake:
    """Take competitions from folders or S3 prefixes, now."""
    store, labels = open_store(settings.store), sport_named(sport).labels()
    sources = list({source.url: source for source in map(Source.at, locations)}.values())
    for name, count in Counter(source.name for source in sources).items():
        if count > 1:
            raise InputError(f"{count} of these folders are called {name}. Give each its own name.")
    arrivals, refused = [], {}
    for source in tracked(sources, "Ingesting"):
        try:
            labels.read(source.folder(), labelled=True)  # Before gigabytes are copied from a wrong folder.
        except InputError as error:
            refused[source.name] = str(error)
            continue
        receipt = take_snapshot(store, sport, source)
        validated(store, sport_named(sport), settings.of(sport).labels, receipt.snapshot)
        arrivals.append((source, receipt))
    intake = _admit(settings, sport, arrivals)
    if refused:
        others = (
            f"\nThe other folders were taken in, as data version {intake.data_version}." if arrivals else ""
        )
        raise InputError("\n".join(refused.values()) + others)
    return intake


def remove(settings: Settings, sport: str, competition: str) -> DataVersion:
    """Make a data version without the competition. Its files stay, for the versions trained on it."""
    store = open_store(settings.store)
    held_back = _held_back_name(sport_named(sport).name, competition)

    def without(head: DataVersion) -> Holdings:
        holdings = head.of(sport)
        if competition in holdings.competitions:
            return Holdings(
                competitions={
                    name: kept for name, kept in holdings.competitions.items() if name != competition
                },
                removed=holdings.removed | {competition: holdings.competitions[competition].snapshot},
            )
        if HeldBack.find(store, held_back):
            return holdings
        nearest = difflib.get_close_matches(competition, holdings.competitions, n=1)
        hint = f"Did you mean {nearest[0]}?" if nearest else f"`sidespin status {sport}` lists them."
        raise InputError(f"There is no {sport} competition called {competition}. {hint}")

    version = change_data(store, sport, without)
    store.delete(HeldBack.key(held_back))
    return version


def _finished_upload(settings: Settings, sport: str, source: Source) -> Receipt | None:
    store = open_store(settings.store)
    if source.listed_again().stamp != source.stamp:
        return None
    receipt = take_snapshot(store, sport, source)
    validation = validated(store, sport_named(sport), settings.of(sport).labels, receipt.snapshot)
    recent = time.time() - source.changed < settings.schedule.patience_seconds
    unfinished = (validation.lacks_files and recent) or source.listed_again().stamp != source.stamp
    return None if unfinished else receipt


def _admit(settings: Settings, sport: str, arrivals: Sequence[tuple[Source, Receipt]]) -> Intake:
    """Commit the arrivals that are not held back, as one data version."""
    store = open_store(settings.store)
    if not arrivals:
        return Intake(data_version=newest_version(store).number)
    snapshots = {source.name: receipt.snapshot for source, receipt in arrivals}
    attempts: list[Intake] = []

    def with_arrivals(head: DataVersion) -> Holdings:
        holdings, intake = _review(settings, sport, head, snapshots)
        attempts.append(intake)
        return holdings

    version = change_data(store, sport, with_arrivals)
    intake = attempts[-1].model_copy(update={"data_version": version.number})
    for source, receipt in arrivals:
        name = _held_back_name(sport, source.name)
        if reason := intake.held_back.get(source.name):
            rows = [row for row in intake.quarantined if row.competition == source.name]
            HeldBack(competition=source.name, reason=reason, quarantined=rows).save(store, name)
            notify(f"The {sport} competition {source.name} is held back. {reason}")
        else:
            store.delete(HeldBack.key(name))
        receipt.save(store, receipt_name(sport, source))
    return intake


def _review(
    settings: Settings, sport: str, head: DataVersion, snapshots: Mapping[str, str]
) -> tuple[Holdings, Intake]:
    """The holdings with the arrivals that may join them, and what to tell the user."""
    store, rules = open_store(settings.store), settings.of(sport).labels
    present = head.of(sport).competitions
    new = Listing(snapshot="", first_added=datetime.date.today(), first_version=head.number + 1)
    held_back = _namesakes(store, sport, present, snapshots)
    listings = {
        name: present.get(name, new).model_copy(update={"snapshot": snapshot})
        for name, snapshot in snapshots.items()
        if name not in held_back
    }
    archive: Archive = gather(store, sport_named(sport), rules, present | listings)
    held_back |= {name: reason for name, reason in archive.held_back.items() if name in listings}
    admitted = {name: listing for name, listing in listings.items() if name not in held_back}

    warnings = []
    for name, listing in admitted.items():
        validation = validated(store, sport_named(sport), rules, listing.snapshot)
        warnings += validation.warnings
        if validation.samples[0].date == UNDATED:
            warnings.append(f"{name} has no date column, so it counts as held on {listing.first_added}.")
    removed = {name: snapshot for name, snapshot in head.of(sport).removed.items() if name not in admitted}
    holdings = Holdings(competitions=present | admitted, removed=removed)
    return holdings, Intake(
        data_version=head.number,
        changed=holdings != head.of(sport),
        accepted=sum(sample.competition in admitted for sample in archive.samples),
        quarantined=[row for row in archive.quarantined if row.competition in listings],
        held_back=held_back,
        warnings=warnings,
    )


def _namesakes(
    store: Store, sport: str, present: Mapping[str, Listing], snapshots: Mapping[str, str]
) -> dict[str, str]:
    """Next year's `worlds` must not replace this year's."""

    def contents(snapshot: str) -> set[str]:
        return {file.md5 for file in Snapshot.load(store, snapshot).files.values()}

    return {
        name: f"Another competition is already called {name}, and they have no file in common. "
        f"Rename the folder, or first withdraw the other with `sidespin remove {sport} {name}`."
        for name, snapshot in snapshots.items()
        if name in present and not contents(snapshot) & contents(present[name].snapshot)
    }


def _held_back_name(sport: str, competition: str) -> str:
    return f"{sport}/{digest(competition)}"
