"""Tells whether the upload of an inbox folder has ended."""

import time

from sidespin.data.ingestor import Ingestor
from sidespin.data.snapshots import SourceState, take_snapshot
from sidespin.storage.base import Store
from sidespin.storage.records import Record
from sidespin.storage.sources import Source
from sidespin_models.errors import InfrastructureError


class Sighting(Record, folder="data/sightings", rebuildable=True):
    """When an incomplete folder was first seen as it is now."""

    stamp: str
    time: float


def finished_upload(
    ingestor: Ingestor, source: Source, earlier: SourceState | None, name: str, patience: float
) -> SourceState | None:
    """The folder's state, with its files stored; or None if it should wait. `name` is that of its state."""

    def changing() -> bool:
        # In this order, so that an upload that ends meanwhile shows as one or the other.
        return _within(patience, source.last_part_arrived()) or source.listed_again().stamp != source.stamp

    if changing():
        return None
    try:
        state = take_snapshot(ingestor.store, ingestor.sport.name, source, earlier)
    except (InfrastructureError, OSError):
        if changing():  # A file was replaced, renamed or deleted while it was copied.
            return None
        raise
    incomplete = state.adds_to(earlier) and ingestor.validation(state.snapshot).lacks_files
    if (incomplete and _within(patience, _last_change(ingestor.store, source, name))) or changing():
        return None
    return state


def _last_change(store: Store, source: Source, name: str) -> float:
    """S3 does not tell when an upload in parts ended. It had ended when its file was first seen."""
    if not any(entry.in_parts for entry in source.entries.values()):
        return source.changed
    sighting = Sighting.find(store, name)
    if sighting is None or sighting.stamp != source.stamp:
        sighting = Sighting(stamp=source.stamp, time=time.time())
        sighting.save(store, name)
    return sighting.time


def _within(seconds: float, since: float) -> bool:
    return max(0.0, time.time() - since) < seconds  # The server's clock may be ahead.
