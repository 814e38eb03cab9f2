import numpy as np
import pytest

from sidespin_models.skating.blend import blended_errors, ridge_share


def share_for(mixer_error, competitions, each, seed=0):
    """The ridge is off by 4 points, and the two parts' errors are independent."""
    ridge, mixer = np.random.default_rng(seed).normal(size=(2, competitions * each, 2))
    return ridge_share(4 * ridge, mixer_error * mixer, np.arange(competitions).repeat(each))


@pytest.mark.parametrize(("mixer_error", "best"), [(1, 1 / 17), (4, 0.5), (12, 0.9)])
def test_many_competitions_give_the_best_share(mixer_error, best):
    assert share_for(mixer_error, 200, 10) == pytest.approx(best, abs=0.04)


def test_a_far_better_mixer_takes_over_within_a_few_competitions():
    assert share_for(1, 5, 12) < 0.3


def test_one_competition_moves_the_share_little_however_large_it_is():
    assert min(share_for(4, 1, 500, seed) for seed in range(10)) > 0.8


def test_a_mixer_that_would_earn_under_a_hundredth_gets_no_share():
    assert share_for(100, 200, 10) == 1
    assert 0.95 < share_for(25, 200, 10) < 0.99


def test_without_errors_of_both_parts_the_ridge_answers():
    assert ridge_share(np.ones((8, 2)), np.full((8, 2), np.nan), ["cup"] * 8) == 1


def test_a_poor_mixer_widens_the_ridges_errors():
    ridge, mixer = np.ones((8, 2)), np.full((8, 2), np.nan)
    np.testing.assert_array_equal(blended_errors(ridge, mixer, 0.75), ridge)
    mixer[4:] = 5
    np.testing.assert_allclose(blended_errors(ridge, mixer, 0.75), 2 * ridge)
