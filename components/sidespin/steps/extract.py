"""Fills the feature cache, then splits the samples so that no performance sits on two sides."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from sidespin.data.dataset import quarantine
from sidespin.evaluation.splits import MIN_SAMPLES, Split, split
from sidespin.interface.samples import Footage, Quarantined, Sample
from sidespin.runs.context import RunContext, feature_keys
from sidespin.runs.records import Selection, SplitRecord, TrainedModel, UnusableSample
from sidespin.runs.state import RunState
from sidespin.settings import Settings
from sidespin.storage.feature_cache import DamagedFeatures, feature_path, read_features, stored_features
from sidespin_models.errors import InputError
from sidespin_models.recipe import Recipe

log = logging.getLogger(__name__)


def extract(settings: Settings, state: RunState) -> RunState:
    run = RunContext(settings, state)
    partition = SplitRecord.find(run.store, run.split_key)
    samples = run.selection.samples
    if run.plan.training:  # Drift is measured against what it was trained on, which may have been removed.
        samples = samples + SplitRecord.load(run.store, run.training.split_key).split.train
    extracted = _fill(run, run.recipe, samples)
    if partition is None:
        partition = _partition(run)
        if partition is None:
            message = f"Too few {run.sport.noun}s are left once unreadable and repeated ones are set aside."
            return state.updated(extracted=extracted, outcome="not_enough_data", message=message)
        partition = partition.commit(run.store, run.split_key)

    # Each rival sees the test set through its own preprocessing.
    selections = [
        Selection.load(run.store, TrainedModel.load(run.store, n).selection) for n in run.champions.values()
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
    return state.updated(extracted=extracted)


def _fill(run: RunContext, recipe: Recipe, samples: Sequence[Sample]) -> int:
    """Extract what the cache lacks or holds damaged, and say how many that was."""
    wanted = dict(zip(feature_keys(recipe, samples), samples, strict=True))

    def intact(name: str) -> str | None:
        with suppress(DamagedFeatures):
            read_features(run.store, name)
            return name
        return None

    with ThreadPoolExecutor(8) as pool:
        settled = set(pool.map(intact, stored_features(run.store) & wanted.keys()))
    for name in wanted.keys() & UnusableSample.names(run.store):
        if UnusableSample.load(run.store, name).crashed_in in (None, run.split_key):
            settled.add(name)
        else:
            run.store.delete(UnusableSample.key(name))
    missing = {name: sample for name, sample in wanted.items() if name not in settled}
    if not missing:
        return 0
    from sidespin.compute.extraction import extract_on_ray

    log.info("Extracting %d of %d %ss.", len(missing), len(wanted), run.sport.noun)
    return extract_on_ray(run, recipe, missing)


def _partition(run: RunContext) -> SplitRecord | None:
    samples, left_out = [], []
    unusable = set(UnusableSample.names(run.store))
    for name, sample in zip(
        feature_keys(run.recipe, run.selection.samples), run.selection.samples, strict=True
    ):
        if name in unusable:
            left_out.append(quarantine(sample, UnusableSample.load(run.store, name).reason))
        else:
            samples.append(sample)
    if len(samples) < MIN_SAMPLES:
        return None
    parts, copies, near_duplicates = _without_twins(run, split(samples, run.pinned.split, run.sport.athlete))
    for row in left_out + copies:
        log.warning("%s/%s is left out. %s", row.competition, row.video, row.reason)
    return (
        SplitRecord(split=parts, left_out=left_out + copies, near_duplicates=near_duplicates)
        if parts.test
        else None
    )


def _without_twins(
    run: RunContext, parts: Split
) -> tuple[Split, list[Quarantined], list[tuple[Footage, Footage]]]:
    """Of two uploads of one performance, drop the later one if it is held out."""
    samples = parts.train + parts.validation + parts.test
    paths = [run.store.cached(feature_path(name)) for name in feature_keys(run.recipe, samples)]
    first_held_out = len(parts.train)
    found = run.sport.family.near_duplicates(paths[first_held_out:], paths)
    pairs = [(samples[first_held_out + i], samples[j]) for i, j in found if j < first_held_out + i]
    copies = {
        copy.content: quarantine(copy, f"It shows the same performance as {first.competition}/{first.video}.")
        for copy, first in pairs
    }
    kept = {
        part: [sample for sample in getattr(parts, part) if sample.content not in copies]
        for part in ("validation", "test")
    }
    near_duplicates = [(copy.footage(run.sport.span), first.footage(run.sport.span)) for copy, first in pairs]
    return parts.model_copy(update=kept), list(copies.values()), near_duplicates
