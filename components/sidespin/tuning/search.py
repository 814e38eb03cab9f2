"""A search as every process sees it: its samples, folds and trials, and what has been scored so far."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from sidespin.evaluation.leakage import unseen
from sidespin.evaluation.splits import Split
from sidespin.hashing import digest
from sidespin.interface.samples import Sample
from sidespin.interface.settings import TuningSettings
from sidespin.runs.context import RunContext
from sidespin.runs.records import FoldScore, TuningCopies
from sidespin.storage.feature_cache import feature_path
from sidespin.storage.keys import feature_keys, trial_key
from sidespin.tuning.folds import competition_folds
from sidespin.tuning.space import Trial, draw_trials
from sidespin_models.errors import InputError

_MIN_COMPETITIONS = 3


@dataclass(frozen=True)
class Search:
    run: RunContext

    @property
    def settings(self) -> TuningSettings:
        return self.run.pinned.tuning

    @cached_property
    def trials(self) -> list[Trial]:
        return draw_trials(self.run.sport.name, self.run.recipe, self.settings.space, self.settings.trials)

    @cached_property
    def samples(self) -> list[Sample]:
        """All outside the gate's test set, less those that repeat one of its samples, or each other."""
        record, span = self.run.split_record, self.run.sport.span
        outside = record.split.train + record.split.validation
        # Of a pair that a run found, the held-out one has left the split, and the earlier one leaves here.
        barred = [one.footage(span) for one in record.split.test] + [x for _, x in record.near_duplicates]
        kept = [outside[index] for index in unseen([one.footage(span) for one in outside], barred, [])]
        copies = self._copies(kept)
        return [sample for sample in kept if sample.content not in copies]

    @cached_property
    def folds(self) -> list[Split]:
        run, competitions = self.run, len({sample.competition for sample in self.samples})
        if competitions < _MIN_COMPETITIONS:
            raise InputError(
                f"Tuning needs {_MIN_COMPETITIONS} competitions outside the gate's test set, and has "
                f"{competitions}. Add more with `sidespin add {run.sport.name} FOLDER`."
            )
        return competition_folds(run.sport, self.samples, self.settings.folds, settings=run.pinned.split)

    def key(self, trial: Trial) -> str:
        return trial_key(self.run.split_key, trial.recipe, len(self.folds), self.settings.refit)

    def score_name(self, trial: Trial, fold: int) -> str:
        return f"{self.run.split_key}/{self.key(trial)}-{fold}"

    @property
    def name(self) -> str:
        """The same for a search that is resumed, or is given more trials."""
        return digest(self.key(self.trials[0]), self.settings.space or self.run.recipe.SEARCH_SPACE)

    def scores(self, trial: Trial) -> list[FoldScore]:
        """Of the trial's folds in order, as far as they are done."""
        scores: list[FoldScore] = []
        for fold in range(len(self.folds)):
            if (score := FoldScore.find(self.run.store, self.score_name(trial, fold))) is None:
                break
            scores.append(score)
        return scores

    def forget_failures(self) -> None:
        """The cause may have been outside the settings, such as damaged pretrained weights, and be gone."""
        for trial in self.trials:
            if (scores := self.scores(trial)) and scores[-1].error:
                self.run.store.delete(FoldScore.key(self.score_name(trial, len(scores) - 1)))

    def is_finished(self, scores: Sequence[FoldScore]) -> bool:
        """A trial ends with the first fold that it fails on."""
        return len(scores) == len(self.folds) or any(score.error for score in scores)

    def _copies(self, samples: Sequence[Sample]) -> set[str]:
        """The same performance in two folds would favour the settings that memorise."""
        run, name = self.run, f"{self.run.split_key}/copies"
        if (record := TuningCopies.find(run.store, name)) is None:
            features = [run.store.cached(feature_path(key)) for key in feature_keys(run.recipe, samples)]
            pairs = run.sport.family.near_duplicates(features, features)
            contents = sorted({samples[max(pair)].content for pair in pairs if pair[0] != pair[1]})
            record = TuningCopies(contents=contents).commit(run.store, name)
        return set(record.contents)
