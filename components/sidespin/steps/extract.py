"""Fills the feature cache, has the live weights answer what is new, and splits the samples without a leak."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from sidespin.compute.extraction import extract_on_ray
from sidespin.data.dataset import quarantine
from sidespin.evaluation.leakage import held_out_copies
from sidespin.evaluation.splits import MIN_SAMPLES, split
from sidespin.interface.samples import Sample
from sidespin.runs.context import RunContext
from sidespin.runs.live_answers import keep_answers, unanswered
from sidespin.runs.records import SplitRecord, UnusableSample
from sidespin.runs.state import RunState
from sidespin.runs.stored_model import StoredModel
from sidespin.settings import Settings
from sidespin.storage.feature_cache import DamagedFeatures, feature_path, read_features, stored_features
from sidespin.storage.keys import feature_keys
from sidespin_models.errors import InfrastructureError, InputError
from sidespin_models.recipe import Recipe

log = logging.getLogger(__name__)


def extract(settings: Settings, state: RunState) -> RunState:
    run = RunContext(settings, state)
    record, samples = SplitRecord.find(run.store, run.split_key), run.selection.samples
    if run.plan.training:  # Drift is measured against what it was trained on, which may have been removed.
        samples = samples + _training_split(run).split.train
    extracted = _fill(run, run.recipe, samples)
    if run.plan.champion:
        extracted += _answer_with_live_weights(run, run.plan.champions[run.plan.champion])
    record = record or _commit_split(run)
    if record is None:
        message = f"Too few {run.sport.noun}s are left once unreadable and repeated ones are set aside."
        return state.updated(extracted=extracted, outcome="not_enough_data", message=message)

    for recipe in (each for each in run.champion_recipes() if each.features != run.recipe.features):
        try:
            extracted += _fill(run, recipe, record.split.test)
        except InputError as error:
            log.warning("An earlier champion's encoders cannot be loaded, so it is not compared. %s", error)
    return state.updated(extracted=extracted)


def _training_split(run: RunContext) -> SplitRecord:
    """The split that the evaluated version was trained on. A lost one is made again from its samples."""
    training = run.training
    if record := SplitRecord.find(run.store, training.split_key):
        return record
    original = RunContext(run.settings, run.state.updated(plan=training.plan, selection=training.selection))
    _fill(original, original.recipe, original.selection.samples)
    if (record := _commit_split(original)) is None:
        url = run.store.url(SplitRecord.key(training.split_key))
        raise InfrastructureError(f"{url} is lost, and cannot be made again. Restore it from a backup.")
    return record.commit(run.store, training.split_key)


def _answer_with_live_weights(run: RunContext, training: str) -> int:
    """Returns how many samples had to be extracted for it. It runs on the CPU, as this step holds no GPU."""
    extracted = 0
    with StoredModel.open(run, training, "cpu") as champion:
        if champion.bundle.manifest.kind == run.selection.kind and (samples := unanswered(run, champion)):
            try:
                extracted = _fill(run, champion.bundle.recipe, samples)
                keep_answers(run, champion, samples)
            except InputError as error:
                log.warning("The champion cannot answer the new %ss. %s", run.sport.noun, error)
    return extracted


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
        unusable = UnusableSample.find(run.store, name)
        if unusable and unusable.crashed_in in (None, run.split_key):
            settled.add(name)
        else:
            run.store.delete(UnusableSample.key(name))
    missing = {name: sample for name, sample in wanted.items() if name not in settled}
    if not missing:
        return 0
    log.info("Extracting %d of %d %ss.", len(missing), len(wanted), run.sport.noun)
    return extract_on_ray(run, recipe, missing)


def _commit_split(run: RunContext) -> SplitRecord | None:
    """None if too few samples are left."""
    selected, samples, left_out = run.selection.samples, [], []
    unusable = set(UnusableSample.names(run.store))
    for key, sample in zip(feature_keys(run.recipe, selected), selected, strict=True):
        if key in unusable:
            left_out.append(quarantine(sample, UnusableSample.load(run.store, key).reason))
        else:
            samples.append(sample)
    if len(samples) < MIN_SAMPLES:
        return None
    parts = split(samples, run.pinned.split, run.sport.athlete)
    features = [run.store.cached(feature_path(key)) for key in feature_keys(run.recipe, parts.samples)]
    pairs = held_out_copies(run.sport, parts, features)
    copies = {
        copy.content: quarantine(copy, f"It shows the same performance as {first.competition}/{first.video}.")
        for copy, first in pairs
    }
    parts, left_out = parts.without_held_out(copies), [*left_out, *copies.values()]
    for row in left_out:
        log.warning("%s/%s is left out. %s", row.competition, row.video, row.reason)
    footage = [(copy.footage(run.sport.span), first.footage(run.sport.span)) for copy, first in pairs]
    record = SplitRecord(split=parts, left_out=left_out, near_duplicates=footage)
    return record.commit(run.store, run.split_key) if parts.test else None
