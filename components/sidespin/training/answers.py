"""A fit's answers for samples whose features are cached."""

from collections.abc import Sequence

from sidespin.samples import Sample
from sidespin.steps.run import feature_names
from sidespin.storage.features import read_features
from sidespin.storage.store import Store
from sidespin_models.interface import Json, Model
from sidespin_models.recipe import Recipe


def answers_for(store: Store, fit: Model, recipe: Recipe, samples: Sequence[Sample]) -> list[Json]:
    named = zip(feature_names(recipe, samples), samples, strict=True)
    return fit.predict((read_features(store, name), sample.details) for name, sample in named)
