"""Fits a sport's models on folds of cached features, in this process."""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from sidespin.evaluation.splits import Split
from sidespin.hashing import digest
from sidespin.interface.samples import Sample, Scored
from sidespin.interface.sport import Sport
from sidespin_models.interface import Example, Model, TrainingData
from sidespin_models.recipe import Recipe
from sidespin_models.training.context import TrainContext
from sidespin_models.training.dataset import load_features


@dataclass(frozen=True)
class CrossValidation:
    sport: Sport
    features: Callable[[Sample], Path]
    """Finds a sample's feature file, whose name must change with its content."""
    members: Path
    """Trained members are kept here, and reused where their samples and `Recipe.for_member` are the same."""
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    _used: set[Path] = field(default_factory=set, init=False)

    def score(self, recipe: Recipe, folds: Iterable[Split], refit: bool = False) -> list[Scored]:
        """The answers for each fold's test samples in turn, by a model that has not seen them."""
        scored = []
        for fold in folds:
            with self.fit(recipe, fold.train, fold.validation, refit) as model:
                scored += self.answer(model, fold.test)
        return scored

    def answer(self, model: Model, samples: Sequence[Sample]) -> list[Scored]:
        inputs = ((load_features(self.features(one)), self.sport.dated_details(one)) for one in samples)
        return self.sport.scored(samples, model.predict(inputs))

    @contextmanager
    def fit(
        self, recipe: Recipe, train: Sequence[Sample], validation: Sequence[Sample] = (), refit: bool = False
    ) -> Iterator[Model]:
        """A run's measured fit or, with `refit`, the fit on both parts that it would then serve."""
        with tempfile.TemporaryDirectory(prefix="sidespin-") as scratch:
            data, out = self._data(train, validation), Path(scratch, "measured")
            names = self.sport.family.members(recipe, data)
            members = {name: self._train(name, recipe, data) for name in names}
            self._assemble(members, recipe, data, out)
            if refit:
                data = self._data([*train, *validation], [])
                members = {
                    name: self._train(name, recipe, replace(data, measured=measured))
                    for name, measured in members.items()
                }
                data, out = replace(data, measured=out), Path(scratch, "refit")
                self._assemble(members, recipe, data, out)
            yield self.sport.family.load(out, recipe, self.device)

    def drop_unused_members(self) -> None:
        """Delete those that no fit has needed since the last call."""
        for member in set(self.members.iterdir()) - self._used:
            shutil.rmtree(member)
        self._used.clear()

    def _data(self, train: Sequence[Sample], validation: Sequence[Sample]) -> TrainingData:
        def examples(samples: Sequence[Sample]) -> list[Example]:
            return [self.sport.example(sample, self.features(sample)) for sample in samples]

        return TrainingData(examples(train), examples(validation))

    def _train(self, member: str, recipe: Recipe, data: TrainingData) -> Path:
        examples = [
            [(one.features.name, one.targets, one.details, one.competition, one.date) for one in part]
            for part in (data.train, data.validation)
        ]
        settings = recipe.features, recipe.for_member(member), recipe.TRAINING_REVISION
        out = self.members / digest(member, settings, examples, data.measured and data.measured.name)
        self._used.add(out)
        if not out.exists():
            self.members.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.members, prefix="unfinished-") as scratch:
                unfinished = Path(scratch, member)
                unfinished.mkdir()
                self.sport.family.train(member, recipe, data, TrainContext(self.device), unfinished)
                try:
                    unfinished.rename(out)
                except OSError:
                    if not out.exists():  # Else another process has trained the same meanwhile.
                        raise
        return out

    def _assemble(self, members: Mapping[str, Path], recipe: Recipe, data: TrainingData, out: Path) -> None:
        out.mkdir()
        self.sport.family.assemble(members, recipe, data, self.device, out)
