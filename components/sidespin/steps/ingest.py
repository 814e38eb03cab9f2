"""Takes competitions into a new data version, from the inbox or from named folders, and out of it."""

import difflib
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Sequence

from sidespin.data.admission import Admission, HeldBack, Intake
from sidespin.data.receipts import Receipt, receipt_name, take_snapshot
from sidespin.data.sources import Source, is_clutter
from sidespin.data.validation import forget_file_faults
from sidespin.data.versions import DataVersion, Holdings, change_data, newest_version
from sidespin.progress import tracked
from sidespin.settings import Settings
from sidespin.sports import sport_named
from sidespin.storage import open_store
from sidespin.storage.store import Entry
from sidespin_models.errors import InputError

log = logging.getLogger(__name__)


def look(settings: Settings, sport: str) -> list[str]:
    """The inbox's competitions that are new or changed since they were last taken in. Reads no file."""
    admission, inbox = admission_for(settings, sport), open_store(settings.inbox)
    if not inbox.reachable():
        log.warning(
            "The inbox %s does not exist. Make it, or correct `inbox` in sidespin.yaml.", settings.inbox
        )
    entries: dict[str, list[Entry]] = defaultdict(list)
    for entry in inbox.entries(f"{sport}/"):
        _, name, *path = entry.key.split("/")
        if path and not is_clutter(name):
            entries[name].append(entry)
    sources = {name: Source.of(inbox, f"{sport}/{name}/", found) for name, found in sorted(entries.items())}
    receipts = Receipt.find_all(admission.store, [receipt_name(settings, sport, s) for s in sources.values()])
    again = admission.second_chances()
    return [
        name
        for (name, source), receipt in zip(sources.items(), receipts, strict=True)
        if source.entries
        and (receipt is None or receipt.stamp != source.stamp or (source.name, receipt.snapshot) in again)
    ]


def ingest(settings: Settings, sport: str, competitions: Sequence[str]) -> Intake:
    """Take competitions from the inbox. One that is still being uploaded waits for the next look."""
    admission, inbox = admission_for(settings, sport), open_store(settings.inbox)
    removed, again = newest_version(admission.store).of(sport).removed, admission.second_chances()
    prefixes = [f"{sport}/{name}/" for name in competitions]
    sources = [Source.of(inbox, prefix, inbox.entries(prefix)) for prefix in prefixes]
    newest = max((source.changed for source in sources), default=0.0)
    time.sleep(max(0.0, settings.schedule.settle_seconds - max(0.0, time.time() - newest)))

    arrivals, receipts, waiting = {}, {}, []
    for source in tracked(sources, "Ingesting"):
        name = receipt_name(settings, sport, source)
        earlier = Receipt.find(admission.store, name)
        receipt = _finished_upload(settings, admission, source, earlier)
        if receipt is None:
            log.info("%s is still being uploaded, and waits for the next look.", source.url)
            waiting.append(source.name)
            continue
        receipts[name] = receipt
        # Clearing files out of the inbox takes nothing out of the data.
        news = receipt.adds_to(earlier) and receipt.snapshot != removed.get(source.name)
        if news or (source.name, receipt.snapshot) in again:
            arrivals[source.name] = receipt.snapshot
    return _admit(admission, arrivals, receipts).model_copy(update={"waiting": waiting})


def add(settings: Settings, sport: str, locations: Sequence[str]) -> Intake:
    """Take competitions from folders or S3 prefixes, now."""
    admission = admission_for(settings, sport)
    sources = list({source.url: source for source in map(Source.at, locations)}.values())
    for name, count in Counter(source.name for source in sources).items():
        if count > 1:
            raise InputError(f"{count} of these folders are called {name}. Give each its own name.")
    arrivals, receipts, refused = {}, {}, []
    for source in tracked(sources, "Ingesting"):
        try:
            # Before gigabytes are copied from a wrong folder.
            admission.sport.labels().read(source.folder(), labelled=True)
        except InputError as error:
            refused.append(str(error))
            continue
        name = receipt_name(settings, sport, source)
        receipts[name] = take_snapshot(admission.store, sport, source, Receipt.find(admission.store, name))
        arrivals[source.name] = snapshot = receipts[name].snapshot
        forget_file_faults(admission.store, admission.sport, admission.rules, snapshot)
        admission.validation(snapshot)
    intake = _admit(admission, arrivals, receipts)
    if refused and arrivals:
        refused.append(f"The other folders were taken in, as data version {intake.data_version}.")
    if refused:
        raise InputError("\n".join(refused))
    return intake


def remove(settings: Settings, sport: str, competition: str) -> DataVersion:
    """Make a data version without the competition, or dismiss one that was only ever held back.

    Its files stay, for the versions that were trained on it.
    """
    admission = admission_for(settings, sport)
    store, refusal = admission.store, HeldBack.key(admission.refusal_name(competition))

    def without(head: DataVersion) -> Holdings:
        holdings = head.of(sport)
        if competition in holdings.competitions:
            kept = dict(holdings.competitions)
            removed = holdings.removed | {competition: kept.pop(competition).snapshot}
            return Holdings(competitions=kept, removed=removed)
        if store.exists(refusal):
            store.delete(refusal)
            return holdings
        nearest = difflib.get_close_matches(competition, holdings.competitions, n=1)
        hint = f"Did you mean {nearest[0]}?" if nearest else f"`sidespin status {sport}` lists them."
        raise InputError(f"There is no {sport} competition called {competition}. {hint}")

    return change_data(store, sport, without)


def admission_for(settings: Settings, sport: str) -> Admission:
    return Admission(open_store(settings.store), sport_named(sport), settings.of(sport).labels)


def _finished_upload(
    settings: Settings, admission: Admission, source: Source, earlier: Receipt | None
) -> Receipt | None:
    if source.listed_again().stamp != source.stamp:
        return None
    receipt = take_snapshot(admission.store, admission.sport.name, source, earlier)
    recent = time.time() - source.changed < settings.schedule.patience_seconds
    incomplete = receipt.adds_to(earlier) and admission.validation(receipt.snapshot).lacks_files
    return None if (incomplete and recent) or source.listed_again().stamp != source.stamp else receipt


def _admit(admission: Admission, arrivals: dict[str, str], receipts: dict[str, Receipt]) -> Intake:
    """Receipts come last, so that after a crash the same folders are offered again."""
    intake = admission.admit(arrivals)
    for name, receipt in receipts.items():
        receipt.save(admission.store, name)
    return intake
