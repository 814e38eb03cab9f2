"""Takes competitions into a new data version, from the inbox or from named folders, and out of it."""

import difflib
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from sidespin.data.inbox import offered
from sidespin.data.ingestor import HeldBack, Ingestor, IngestResult
from sidespin.data.snapshots import SourceState, ingest_lease, source_state_name, take_snapshot, with_defaults
from sidespin.data.uploads import finished_upload
from sidespin.data.validation import forget_file_faults, read_defaults
from sidespin.data.versions import DataVersion, SportData, change_data
from sidespin.progress import tracked
from sidespin.registry.alias import require_store
from sidespin.settings import Settings
from sidespin.sports import sport_named
from sidespin.storage import open_store
from sidespin.storage.base import ObjectInfo
from sidespin.storage.sources import Source, is_clutter, name_problem
from sidespin_models.errors import InputError

log = logging.getLogger(__name__)


def look(settings: Settings, sport: str) -> list[str]:
    """The inbox's competitions that are new or changed since they were last taken in. Reads no file."""
    ingestor, inbox = ingestor_for(settings, sport), open_store(settings.inbox)
    if not inbox.reachable():
        log.warning(
            "The inbox %s does not exist. Make it, or correct `inbox` in sidespin.yaml.", settings.inbox
        )
    entries: dict[str, list[ObjectInfo]] = defaultdict(list)
    for entry in inbox.entries(f"{sport}/"):
        _, name, *path = entry.key.split("/")
        if path and not is_clutter(name):
            entries[name].append(entry)
    for name in list(entries):
        if problem := name_problem(name, inbox.url(f"{sport}/{name}")):
            log.warning("%s", problem)
            del entries[name]
    sources = {name: Source.of(inbox, f"{sport}/{name}/", found) for name, found in sorted(entries.items())}
    states = SourceState.find_all(
        ingestor.store, [source_state_name(settings, sport, s) for s in sources.values()]
    )
    again = ingestor.second_chances()
    return [
        name
        for (name, source), state in zip(sources.items(), states, strict=True)
        if source.entries
        and (state is None or state.stamp != source.stamp or (source.name, state.snapshot) in again)
    ]


def ingest(settings: Settings, sport: str, competitions: Sequence[str]) -> IngestResult:
    """Take competitions from the inbox. One that is still being uploaded waits for the next look."""
    ingestor, inbox = ingestor_for(settings, sport), open_store(settings.inbox)
    if not competitions:
        return ingestor.admit({})
    prefixes = [f"{sport}/{name}/" for name in competitions]
    sources = [Source.of(inbox, prefix, inbox.entries(prefix)) for prefix in prefixes]
    newest = max(source.changed for source in sources)
    time.sleep(max(0.0, settings.schedule.settle_seconds - max(0.0, time.time() - newest)))

    arrivals, states, waiting = {}, {}, []
    with ingest_lease(ingestor.store):
        for source in tracked(sources, "Ingesting"):
            name = source_state_name(settings, sport, source)
            earlier = SourceState.find(ingestor.store, name)
            state = finished_upload(ingestor, source, earlier, name, settings.schedule.patience_seconds)
            if state is None:
                log.info("%s is still being uploaded, and waits for the next look.", source.url)
                waiting.append(source.name)
                continue
            if snapshot := offered(ingestor, source.name, state, earlier):
                arrivals[source.name] = snapshot
            states[name] = state.model_copy(update={"snapshot": snapshot or (earlier or state).snapshot})
        return _admit(ingestor, arrivals, states).model_copy(update={"waiting": waiting})


def add(settings: Settings, sport: str, locations: Sequence[str], **details: str) -> IngestResult:
    """Take competitions from folders or S3 prefixes, now. `details` hold for rows that lack them."""
    ingestor = ingestor_for(settings, sport)
    defaults = read_defaults(ingestor.sport, details)
    sources = list({source.url: source for source in map(Source.at, locations)}.values())
    for name, count in Counter(source.name for source in sources).items():
        if count > 1:
            raise InputError(f"{count} of these folders are called {name}. Give each its own name.")
    with ingest_lease(ingestor.store):
        return _add(settings, ingestor, sources, defaults)


def _add(
    settings: Settings, ingestor: Ingestor, sources: Sequence[Source], defaults: Mapping[str, str]
) -> IngestResult:
    sport = ingestor.sport.name
    arrivals, states, refused = {}, {}, []
    for source in tracked(sources, "Ingesting"):
        try:
            # Before gigabytes are copied from a wrong folder.
            ingestor.sport.labels.read(source.folder(), labelled=True)
        except InputError as error:
            refused.append(f"{source.url}: {error}")
            continue
        name = source_state_name(settings, sport, source)
        state = take_snapshot(ingestor.store, sport, source, SourceState.find(ingestor.store, name))
        snapshot = with_defaults(ingestor, state.snapshot, defaults)
        states[name] = state.model_copy(update={"snapshot": snapshot})
        arrivals[source.name] = snapshot
        forget_file_faults(ingestor.store, ingestor.sport, ingestor.rules, snapshot)
        ingestor.validation(snapshot)
    ingested = _admit(ingestor, arrivals, states)
    if refused and arrivals:
        refused.append(f"The other folders were taken in, as data version {ingested.data_version}.")
    if refused:
        raise InputError("\n".join(refused))
    return ingested


def remove(settings: Settings, sport: str, competition: str) -> DataVersion:
    """Make a data version without the competition, or dismiss one that was only ever held back.

    Its files stay, for the versions that were trained on it.
    """
    ingestor = ingestor_for(settings, sport)
    store, refusal = ingestor.store, HeldBack.key(ingestor.refusal_name(competition))

    def without(head: DataVersion) -> SportData:
        sport_data = head.of(sport)
        if competition in sport_data.competitions:
            kept = dict(sport_data.competitions)
            removed = sport_data.removed | {competition: kept.pop(competition).snapshot}
            return SportData(competitions=kept, removed=removed)
        if store.exists(refusal):
            store.delete(refusal)
            return sport_data
        nearest = difflib.get_close_matches(competition, sport_data.competitions, n=1)
        hint = f"Did you mean {nearest[0]}?" if nearest else f"`sidespin status {sport}` lists them."
        raise InputError(f"There is no {sport} competition called {competition}. {hint}")

    return change_data(store, sport, without)


def ingestor_for(settings: Settings, sport: str) -> Ingestor:
    require_store(settings)
    return Ingestor(open_store(settings.store), sport_named(sport), settings.of(sport).labels)


def _admit(ingestor: Ingestor, arrivals: dict[str, str], states: dict[str, SourceState]) -> IngestResult:
    """The folders' states are saved last, so that after a crash the same folders are offered again."""
    ingested = ingestor.admit(arrivals)
    for name, state in states.items():
        state.save(ingestor.store, name)
    return ingested
