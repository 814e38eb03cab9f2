"""Scores the challenger, the champions and the baseline on test samples that they have not seen."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from sidespin.evaluation.drift import feature_drift
from sidespin.evaluation.leakage import unseen
from sidespin.evaluation.results import ChampionResults, EvaluationResults
from sidespin.inference.bundle import Bundle, local_device
from sidespin.interface.samples import Sample, Scored
from sidespin.runs.context import RunContext
from sidespin.runs.records import Evaluation, SplitRecord, TrainedModel
from sidespin.runs.state import RunState
from sidespin.settings import Settings
from sidespin.storage.blobs import fetch_files
from sidespin.storage.feature_cache import read_features, stored_features
from sidespin.storage.keys import feature_keys
from sidespin_models.errors import InputError


def evaluate(settings: Settings, state: RunState) -> RunState:
    run = RunContext(settings, state)
    if Evaluation.find(run.store, run.evaluation_key):
        return state
    metrics, test = run.sport.metrics, run.split_record.split.test
    learnt = SplitRecord.load(run.store, run.training.split_key).split
    with _bundle(run, run.training) as bundle:
        samples = [test[index] for index in _unseen(run, bundle, test)]
        challenger = _score(run, bundle, samples)

    cached = stored_features(run.store)
    champions = {version: _champion(run, version, samples, cached) for version in run.champions}
    results = EvaluationResults(
        samples=samples,
        answers=[one.answer for one in challenger],
        baseline_answers=run.sport.baseline(learnt.train + learnt.validation, samples),
        slices=_slices(run, learnt.train + learnt.validation, samples),
        champion=champions.pop(run.plan.champion or 0, None),
        former_champions=list(champions.values()),
        held_out=run.split_record.split.method != "athlete",
    )
    values = metrics.compute(challenger) if samples else {}
    drift = feature_drift(learnt.train, samples, partial(_summaries, run))
    Evaluation(results=results, metrics=values, drift=drift).create(run.store, run.evaluation_key)
    return state


@contextmanager
def _bundle(run: RunContext, training: TrainedModel) -> Iterator[Bundle]:
    with tempfile.TemporaryDirectory(prefix="sidespin-") as folder:
        yield Bundle.open(fetch_files(run.store, training.bundle, Path(folder)))


def _unseen(run: RunContext, bundle: Bundle, samples: Sequence[Sample]) -> list[int]:
    footage = [sample.footage(run.sport.span) for sample in samples]
    return unseen(footage, bundle.manifest.seen["measured"], run.split_record.near_duplicates)


def _score(run: RunContext, bundle: Bundle, samples: Sequence[Sample]) -> list[Scored]:
    device = local_device(run.plan.compute.device, run.plan.compute.fast)
    return run.predict(bundle.load("measured", device), bundle.recipe, samples)


def _champion(run: RunContext, version: int, samples: Sequence[Sample], cached: set[str]) -> ChampionResults:
    results = partial(ChampionResults, version=version)
    with _bundle(run, TrainedModel.load(run.store, run.champions[version])) as bundle:
        if (kind := bundle.manifest.kind) != run.selection.kind:
            return results(problem=f"it takes {kind}, and the test set is {run.selection.kind}.")
        keys = feature_keys(bundle.recipe, samples)
        indices = [index for index in _unseen(run, bundle, samples) if keys[index] in cached]
        if not indices:
            return results(problem="it has seen every test sample that its encoders can read.")
        try:
            scored = _score(run, bundle, [samples[index] for index in indices])
        except InputError as error:
            return results(problem=str(error))
    if problem := run.sport.metrics.incomparable(scored):
        return results(problem=problem)
    if not np.isfinite(run.sport.metrics.losses(scored)).all():
        return results(problem="some of its answers are not numbers.")
    return results(indices=indices, answers=[one.answer for one in scored])


def _slices(run: RunContext, learnt: Sequence[Sample], samples: Sequence[Sample]) -> list[dict[str, str]]:
    athlete = run.sport.athlete
    known = {sample.details[athlete].casefold() for sample in learnt if athlete in sample.details}
    slices = [run.sport.metrics.slices(run.sport.parse(sample)) for sample in samples]
    for groups, sample in zip(slices, samples, strict=True):
        if athlete in sample.details:
            groups[athlete] = "seen in training" if sample.details[athlete].casefold() in known else "unseen"
    return slices


def _summaries(run: RunContext, samples: Sequence[Sample]) -> np.ndarray:
    features = (read_features(run.store, key) for key in feature_keys(run.recipe, samples))
    return np.array([run.sport.family.summary(each) for each in features], float)
