import numpy as np
import pytest

from benchmarks.gate_rates import pass_rate
from sidespin.interface.settings import GateSettings, SplitSettings
from sidespin.sports.skating import SKATING, metrics
from tests.fabricated import sample


@pytest.mark.parametrize("competitions", [3, 6, 10, 20])
def test_a_challenger_worse_by_the_margin_passes_about_one_time_in_twenty(competitions):
    assert 0.03 < pass_rate(competitions, GateSettings().margin, trials=2000) < 0.07


def test_an_equal_challenger_usually_passes_with_the_default_window():
    assert pass_rate(SplitSettings().max_test, worse_by=0, trials=2000) > 0.9


def test_skewed_differences_pass_more_often_but_seldom():
    assert 0.06 < pass_rate(6, GateSettings().margin, skewed=True, trials=2000) < 0.2


def test_random_scores_seldom_show_skill():
    random = np.random.default_rng(0)
    samples = [
        sample(c, i, {"tes": random.normal(30, 6), "pcs": random.normal(28, 4)})
        for c in range(3)
        for i in range(12)
    ]
    baseline = SKATING.scored(samples, SKATING.baseline(samples, samples))
    shuffles = (
        SKATING.scored(samples, [{"scores": samples[i].targets} for i in random.permutation(36)])
        for _ in range(400)
    )
    assert np.mean([metrics.skill(scored, baseline, {}).verdict == "pass" for scored in shuffles]) < 0.025
