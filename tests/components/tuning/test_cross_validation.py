from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

from sidespin.sports.skating import SKATING
from sidespin.tuning.cross_validation import CrossValidation
from sidespin.tuning.folds import competition_folds
from tests.fabricated import sample


@given(st.lists(st.integers(4, 30), min_size=2, max_size=12), st.integers(2, 6), st.integers(0, 9))
def test_each_competition_is_tested_once_and_never_learnt_in_that_fold(sizes, count, cut):
    samples = [sample(cup, index) for cup, size in enumerate(sizes) for index in range(size)]
    folds = competition_folds(SKATING, samples, count, cut)

    assert len(folds) == min(count, len(sizes))
    assert sorted(one.content for fold in folds for one in fold.test) == sorted(
        one.content for one in samples
    )
    for fold in folds:
        assert fold.train and fold.test and not fold.shared_competitions
        assert len(fold.samples) == len(samples)
    tested = [len(fold.test) for fold in folds]
    assert max(tested) - min(tested) <= max(sizes)
    again = competition_folds(SKATING, samples[::-1], count, cut)
    assert [fold.test[::-1] for fold in again] == [fold.test for fold in folds]


@pytest.mark.parametrize("refit", [False, True])
def test_folds_are_scored_and_members_are_trained_once(tmp_path, refit):
    rng, samples = np.random.default_rng(0), []
    for cup, index in np.ndindex(4, 8):
        skill = rng.uniform(-1, 1)
        samples.append(sample(cup, index, {"tes": 30 + 10 * skill, "pcs": 28 + 6 * skill}))
        save_file({"video": rng.normal(skill, 0.3, (16, 6)).astype("f")}, tmp_path / samples[-1].content)
    settings = {"model": {"mixer": {"width": 8, "knots": 2}, "training": {"epochs": 1}}}
    recipe = SKATING.recipe.model_validate(settings).for_kind("features[6]")
    validation = CrossValidation(SKATING, lambda one: tmp_path / one.content, tmp_path / "members")
    folds = competition_folds(SKATING, samples, 2)

    scored = validation.score(recipe, folds, refit)
    assert len(scored) == len(samples) and SKATING.metrics.ranking(scored) > 0.7
    with patch.object(SKATING.family, "train", side_effect=AssertionError("trained again")):
        assert validation.score(recipe, folds, refit) == scored
        with pytest.raises(AssertionError, match="trained again"):
            validation.score(recipe.model_copy(update={"seed": 1}), folds, refit)
