"""A fit's answers for samples whose features are cached."""

from collections.abc import Sequence

from sidespin.interface.samples import Sample
from sidespin.runs.context import feature_keys
from sidespin.storage.base import Store
from sidespin.storage.feature_cache import read_features
from sidespin_models.interface import Json, Model
from sidespin_models.recipe import Recipe


def answers_for(store: Store, fit: Model, recipe: Recipe, samples: Sequence[Sample]) -> list[Json]:
    named = zip(feature_keys(recipe, samples), samples, strict=True)
    return fit.predict((read_features(store, name), sample.details) for name, sample in named)
