"""Fills the feature cache, then splits the samples so that no performance sits on two sides."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from sidespin.data.archive import set_aside
from sidespin.samples import Footage, Quarantined, Sample
from sidespin.settings import Settings
from sidespin.splits import MIN_SAMPLES, Split, split
from sidespin.steps.records import Partition, Selection, Training, Unusable
from sidespin.steps.run import Run, feature_names
from sidespin.steps.ticket import Ticket
from sidespin.storage.features import DamagedFeatures, features_key, read_features, stored_features
from sidespin_models.errors import InputError
from sidespin_models.recipe import Recipe

log = logging.getLogger(__name__)


def extract(settings: Settings, ticket: Ticket) -> Ticket:
    run = Run(settings, ticket)
    partition = Partition.find(run.store, run.partition_name)
    samples = run.selection.samples
    if run.plan.training:  # Drift is measured against what it was trained on, which may have been removed.
        samples = samples + Partition.load(run.store, run.training.partition).split.train
    extracted = _fill(run, run.recipe, samples)
    if partition is None:
        partition = _partition(run)
        if partition is None:
            message = f"Too few {run.sport.noun}s are left once unreadable and repeated ones are set aside."
            return ticket.updated(extracted=extracted, outcome="not_enough_data", message=message)
        partition = partition.commit(run.store, run.partition_name)

    # Each rival sees the test set through its own preprocessing.
    selections = [
        Selection.load(run.store, Training.load(run.store, n).selection) for n in run.rivals.values()
    ]
    recipes = [run.sport.recipe.model_validate(s.recipe) for s in selections if s.kind == run.selection.kind]
    for recipe in recipes:
        if recipe.features != run.recipe.features:
            try:
                extracted += _fill(run, recipe, partition.split.test)
            except InputError as error:
                log.warning(
                    "An earlier champion's encoders cannot be loaded, so it is not compared. %s", error
                )
    return ticket.updated(extracted=extracted)


def _fill(run: Run, recipe: Recipe, samples: Sequence[Sample]) -> int:
    """Extract what the cache lacks or holds damaged, and say how many that was."""
    wanted = dict(zip(feature_names(recipe, samples), samples, strict=True))

    def intact(name: str) -> str | None:
        with suppress(DamagedFeatures):
            read_features(run.store, name)
            return name
        return None

    with ThreadPoolExecutor(8) as pool:
        settled = set(pool.map(intact, stored_features(run.store) & wanted.keys()))
    for name in wanted.keys() & Unusable.names(run.store):
        if Unusable.load(run.store, name).crashed_in in (None, run.partition_name):
            settled.add(name)
        else:
            run.store.delete(Unusable.key(name))
    missing = {name: sample for name, sample in wanted.items() if name not in settled}
    if not missing:
        return 0
    from sidespin.cluster.extraction import extract_on_ray

    log.info("Extracting %d of %d %ss.", len(missing), len(wanted), run.sport.noun)
    return extract_on_ray(run, recipe, missing)


def _partition(run: Run) -> Partition | None:
    samples, left_out = [], []
    unusable = set(Unusable.names(run.store))
    for name, sample in zip(
        feature_names(run.recipe, run.selection.samples), run.selection.samples, strict=True
    ):
        if name in unusable:
            left_out.append(set_aside(sample, Unusable.load(run.store, name).reason))
        else:
            samples.append(sample)
    if len(samples) < MIN_SAMPLES:
        return None
    parts, copies, twins = _without_twins(run, split(samples, run.pinned.split, run.sport.athlete))
    for row in left_out + copies:
        log.warning("%s/%s is left out. %s", row.competition, row.video, row.reason)
    return Partition(split=parts, left_out=left_out + copies, twins=twins) if parts.test else None


def _without_twins(run: Run, parts: Split) -> tuple[Split, list[Quarantined], list[tuple[Footage, Footage]]]:
    """Of two uploads of one performance, drop the later one if it is held out."""
    samples = parts.train + parts.validation + parts.test
    paths = [run.store.cached(features_key(name)) for name in feature_names(run.recipe, samples)]
    first_held_out = len(parts.train)
    found = run.sport.family().near_duplicates(paths[first_held_out:], paths)
    pairs = [(samples[first_held_out + i], samples[j]) for i, j in found if j < first_held_out + i]
    copies = {
        copy.content: set_aside(copy, f"It shows the same performance as {first.competition}/{first.video}.")
        for copy, first in pairs
    }
    kept = {
        part: [sample for sample in getattr(parts, part) if sample.content not in copies]
        for part in ("validation", "test")
    }
    twins = [(copy.footage(run.sport.span), first.footage(run.sport.span)) for copy, first in pairs]
    return parts.model_copy(update=kept), list(copies.values()), twins
