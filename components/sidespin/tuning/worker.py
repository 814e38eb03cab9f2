"""Scores a search's trials, one fold at a time."""

import tempfile
from pathlib import Path

import numpy as np
import torch

from sidespin.evaluation.splits import Split
from sidespin.interface.samples import Sample, grouped
from sidespin.runs.records import FoldScore
from sidespin.storage.feature_cache import checked_path
from sidespin.storage.keys import feature_keys
from sidespin.tuning.cross_validation import CrossValidation
from sidespin.tuning.search import Search
from sidespin.tuning.space import Trial
from sidespin_models.errors import InputError


class TrialWorker:
    """Keeps the last trial's members, for the next one to reuse where its settings leave them the same."""

    def __init__(self, search: Search, device: torch.device) -> None:
        run, self.search = search.run, search
        names = feature_keys(run.recipe, search.samples)
        self._features = {
            sample.content: checked_path(run.store, name)
            for sample, name in zip(search.samples, names, strict=True)
        }
        self._scratch = tempfile.TemporaryDirectory(prefix="sidespin-")
        self._validation = CrossValidation(run.sport, self._features_of, Path(self._scratch.name), device)

    def advance(self, trial: Trial) -> bool:
        """Score and commit the trial's next fold, if one is left. Returns whether the trial is finished."""
        search, scores = self.search, self.search.scores(trial)
        if not search.is_finished(scores):
            score = self._score(trial, search.folds[len(scores)])
            scores.append(score.commit(search.run.store, search.score_name(trial, len(scores))))
        if finished := search.is_finished(scores):
            self._validation.drop_unused_members()
        return finished

    def close(self) -> None:
        self._scratch.cleanup()

    def _features_of(self, sample: Sample) -> Path:
        return self._features[sample.content]

    def _score(self, trial: Trial, fold: Split) -> FoldScore:
        metrics = self.search.run.sport.metrics
        try:
            scored = self._validation.score(trial.recipe, [fold], self.search.settings.refit)
        except InputError as error:  # A restart of the worker would not help.
            return FoldScore(error=str(error))
        competitions = grouped(scored, lambda one: one.competition)
        losses = {name: float(metrics.losses(part).mean()) for name, part in competitions.items()}
        if not np.isfinite(list(losses.values())).all():
            return FoldScore(error="Some of its answers are not numbers.")
        found = metrics.compute(scored)
        return FoldScore(losses=losses, metrics={x: found[x] for x in metrics.HEADLINE if x in found})
