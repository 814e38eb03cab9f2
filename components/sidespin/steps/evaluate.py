"""Scores the challenger, its rivals and the baseline on test samples that they have not seen."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from sidespin.evaluation.results import ChampionResults, EvaluationResults
from sidespin.inference.bundle import Bundle, local_device
from sidespin.interface.samples import Footage, Sample, Scored
from sidespin.runs.context import RunContext, feature_keys
from sidespin.runs.records import Evaluation, SplitRecord, TrainedModel
from sidespin.runs.state import RunState
from sidespin.settings import Settings
from sidespin.storage.blobs import fetch_files
from sidespin.storage.feature_cache import read_features, stored_features
from sidespin.training.answers import answers_for
from sidespin_models.errors import InputError
from sidespin_models.interface import Json

_MOST_FOR_DRIFT = 600


def evaluate(settings: Settings, state: RunState) -> RunState:
    run = RunContext(settings, state)
    if Evaluation.find(run.store, run.evaluation_key):
        return state
    metrics = run.sport.metrics
    taught = SplitRecord.load(run.store, run.training.split_key).split
    with _bundle(run, run.training) as bundle:
        test = run.split_record.split.test
        samples = [test[index] for index in _unseen(run, bundle, test)]
        answers = _answers(run, bundle, samples)

    extracted = stored_features(run.store)
    champions = {version: _rival(run, version, samples, extracted) for version in run.champions}
    champion = champions.pop(run.plan.champion, None) if run.plan.champion else None
    results = EvaluationResults(
        samples=samples,
        answers=answers,
        baseline_answers=metrics.baseline(taught.train + taught.validation, samples),
        slices=_slices(run, taught.train + taught.validation, samples),
        champion=champion,
        former_champions=list(champions.values()),
        held_out=run.split_record.split.method != "athlete",
    )
    values = metrics.compute(results.challenger) if samples else {}
    evaluation = Evaluation(results=results, metrics=values, drift=_drift(run, taught.train, samples))
    evaluation.create(run.store, run.evaluation_key)
    return state


@contextmanager
def _bundle(run: RunContext, training: TrainedModel) -> Iterator[Bundle]:
    with tempfile.TemporaryDirectory(prefix="sidespin-") as folder:
        yield Bundle.open(fetch_files(run.store, training.bundle, Path(folder)))


def _unseen(run: RunContext, bundle: Bundle, samples: Sequence[Sample]) -> list[int]:
    """The samples of which the measured fit has seen neither the footage nor another upload of it."""
    seen = defaultdict(list)
    for footage in bundle.manifest.seen["measured"]:
        seen[footage.md5].append(footage)

    def is_seen(footage: Footage) -> bool:
        return any(map(footage.repeats, seen[footage.md5]))

    near_duplicates = {
        footage for pair in run.split_record.near_duplicates if any(map(is_seen, pair)) for footage in pair
    }
    shown = (sample.footage(run.sport.span) for sample in samples)
    return [
        index
        for index, footage in enumerate(shown)
        if not is_seen(footage) and footage not in near_duplicates
    ]


def _answers(run: RunContext, bundle: Bundle, samples: Sequence[Sample]) -> list[Json]:
    if not samples:
        return []
    fit = bundle.load("measured", local_device(run.plan.compute.device))
    return answers_for(run.store, fit, bundle.recipe, samples)


def _rival(run: RunContext, version: int, samples: Sequence[Sample], extracted: set[str]) -> ChampionResults:
    with _bundle(run, TrainedModel.load(run.store, run.champions[version])) as bundle:
        if bundle.manifest.kind != run.selection.kind:
            kinds = f"it takes {bundle.manifest.kind}, and the test set is {run.selection.kind}."
            return ChampionResults(version=version, problem=kinds)
        if bundle.outdated:
            return ChampionResults(version=version, problem="this release extracts its features differently.")
        names = feature_keys(bundle.recipe, samples)
        indices = [index for index in _unseen(run, bundle, samples) if names[index] in extracted]
        if not indices:
            return ChampionResults(
                version=version, problem="it has seen every test sample that its encoders can read."
            )
        chosen = [samples[index] for index in indices]
        try:
            scored = Scored(chosen, _answers(run, bundle, chosen))
        except InputError as error:
            return ChampionResults(version=version, problem=str(error))
    if problem := run.sport.metrics.incomparable(scored):
        return ChampionResults(version=version, problem=problem)
    if not np.isfinite(run.sport.metrics.losses(scored)).all():
        return ChampionResults(version=version, problem="some of its answers are not numbers.")
    return ChampionResults(version=version, indices=indices, answers=list(scored.answers))


def _slices(run: RunContext, taught: Sequence[Sample], samples: Sequence[Sample]) -> list[dict[str, str]]:
    athlete = run.sport.athlete
    known = {sample.details[athlete].casefold() for sample in taught if athlete in sample.details}
    slices = [run.sport.metrics.slices(sample) for sample in samples]
    for groups, sample in zip(slices, samples, strict=True):
        if athlete in sample.details:
            groups[athlete] = "seen in training" if sample.details[athlete].casefold() in known else "unseen"
    return slices


def _drift(run: RunContext, train: Sequence[Sample], test: Sequence[Sample]) -> dict[str, dict[str, float]]:
    """Each competition's root-mean-square z-score against the training features."""
    train = train[:: 1 + len(train) // _MOST_FOR_DRIFT]
    family = run.sport.family
    reference, held_out = (
        np.array([family.summary(read_features(run.store, n)) for n in feature_keys(run.recipe, part)], float)
        for part in (train, test)
    )
    varies = reference.std(axis=0) > 0
    mean, spread = reference[:, varies].mean(axis=0), reference[:, varies].std(axis=0)

    def distances(samples: Sequence[Sample], summaries: np.ndarray) -> dict[str, float]:
        competitions = np.array([sample.competition for sample in samples])
        return {
            name: float(np.sqrt(np.mean(((summaries[competitions == name][:, varies] - mean) / spread) ** 2)))
            for name in dict.fromkeys(sample.competition for sample in samples)
        }

    return {"train": distances(train, reference), "test": distances(test, held_out)}
