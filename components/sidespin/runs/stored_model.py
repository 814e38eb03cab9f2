"""A finished training, opened to answer samples whose features are cached."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from sidespin.evaluation.drift import distances, thinned
from sidespin.evaluation.leakage import unseen
from sidespin.evaluation.splits import Split, split
from sidespin.hashing import digest
from sidespin.inference.bundle import Bundle, FitName, local_device
from sidespin.interface.samples import Footage, Sample, Scored
from sidespin.runs.context import RunContext
from sidespin.runs.records import Plan, Selection, SplitRecord, TrainedModel
from sidespin.storage.blobs import fetch_files
from sidespin.storage.feature_cache import checked_path, read_features, stored_features
from sidespin.storage.keys import feature_keys


@dataclass(frozen=True)
class StoredModel:
    run: RunContext
    training: TrainedModel
    bundle: Bundle
    device: str
    _scored: dict[tuple[FitName, str], Scored] = field(default_factory=dict)

    @classmethod
    @contextmanager
    def open(cls, run: RunContext, training_key: str, device: str) -> Iterator[Self]:
        training = TrainedModel.load(run.store, training_key)
        with tempfile.TemporaryDirectory(prefix="sidespin-") as folder:
            yield cls(
                run, training, Bundle.open(fetch_files(run.store, training.bundle, Path(folder))), device
            )

    @cached_property
    def split(self) -> Split:
        """The one that it was trained on. A champion's lost record must not stop every later run."""
        store, sport = self.run.store, self.run.sport
        if record := SplitRecord.find(store, self.training.split_key):
            return record.split
        settings = sport.settings.from_stored(Plan.load(store, self.training.plan).settings)
        return split(Selection.load(store, self.training.selection).samples, settings.split, sport.athlete)

    def readable(self, samples: Sequence[Sample]) -> list[Sample]:
        """Those whose features are cached as this model extracts them."""
        keys = feature_keys(self.bundle.recipe, samples)
        return [
            sample
            for sample, key in zip(samples, keys, strict=True)
            if key in self._cached and sample.kind == self.bundle.manifest.kind
        ]

    def unseen(
        self, fit: FitName, samples: Sequence[Sample], known_copies: Sequence[tuple[Footage, Footage]] | None
    ) -> list[Sample]:
        """The readable samples that a fit has not learnt, under any cut or in any encoding.

        `known_copies` are the near-duplicates in the run's data, if those have been looked for. Only what
        the fit learnt and the data has since lost is then searched.
        """
        span, learnt = self.run.sport.span, self.bundle.manifest.seen[fit]
        footage = [sample.footage(span) for sample in samples]
        fresh = self.readable([samples[index] for index in unseen(footage, learnt, known_copies or ())])
        searched = set(learnt)
        if known_copies is not None:
            searched -= {sample.footage(span) for sample in self.run.selection.samples}
        originals = self.readable([one for one in self.split.samples if one.footage(span) in searched])
        if not fresh or not originals:
            return fresh
        pairs = self.run.sport.family.near_duplicates(self._paths(fresh), self._paths(originals))
        copies = {index for index, _ in pairs}
        return [sample for index, sample in enumerate(fresh) if index not in copies]

    def score(self, fit: FitName, samples: Sequence[Sample]) -> list[Scored]:
        """A sample that this fit has answered before is not answered again."""
        names = [(fit, digest(sample)) for sample in samples]
        named = zip(names, samples, strict=True)
        if new := {name: sample for name, sample in named if name not in self._scored}:
            model = self.bundle.load(fit, local_device(self.device, self.run.plan.compute.fast))
            answers = self.run.predict(model, self.bundle.recipe, list(new.values()))
            self._scored.update(zip(new, answers, strict=True))
        return [self._scored[name] for name in names]

    def drift(self, samples: Sequence[Sample]) -> list[float]:
        """Each sample's distance from the training set. Empty if that set's features are gone."""
        if not samples or not len(self._reference):
            return []
        return distances(self._reference, self._summaries(samples))

    @cached_property
    def _cached(self) -> set[str]:
        return stored_features(self.run.store)

    @cached_property
    def _reference(self) -> np.ndarray:
        return self._summaries(thinned(self.readable(self.split.train)))

    def _summaries(self, samples: Sequence[Sample]) -> np.ndarray:
        features = (read_features(self.run.store, key) for key in feature_keys(self.bundle.recipe, samples))
        return np.array([self.run.sport.family.summary(each) for each in features], float)

    def _paths(self, samples: Sequence[Sample]) -> list[Path]:
        return [checked_path(self.run.store, key) for key in feature_keys(self.bundle.recipe, samples)]
