import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from sidespin.evaluation.gate import judge, non_inferiority, served_fit
from sidespin.evaluation.results import ChampionResults, EvaluationResults
from sidespin.evaluation.statistics import holm, p_above_zero, t_bounds
from sidespin.interface.checks import overall
from sidespin.interface.settings import GateSettings
from sidespin.sports.skating import SKATING, metrics
from tests.fabricated import sample

SAMPLES = [
    sample(c, i, {"tes": 20.0 + 3 * i + c, "pcs": 20.0 + 2 * i}, segment="free" if i < 2 else "short")
    for c in range(6)
    for i in range(12)
]


def answers(error):
    """Answers whose loss is about `error(sample)`."""
    noise = np.random.default_rng(0).uniform(0.98, 1.02, len(SAMPLES))
    return [
        {"scores": one.targets | {"tes": one.targets["tes"] + error(one) * wobble}}
        for one, wobble in zip(SAMPLES, noise, strict=True)
    ]


def champion_with(version, error):
    return ChampionResults(version=version, indices=list(range(len(SAMPLES))), answers=answers(error))


def judged(error=lambda _: 1.0, policy=None, **results):
    fields = {
        "samples": SAMPLES,
        "answers": answers(error),
        "baseline_answers": SKATING.baseline(SAMPLES, SAMPLES),
        "slices": [metrics.slices(SKATING.parse(one)) for one in SAMPLES],
    }
    checks = judge(EvaluationResults(**fields | results), SKATING, policy or GateSettings())
    assert all(check.sentence.endswith(".") for check in checks)
    return overall(checks), {check.name: check for check in checks}


def test_a_first_model_needs_skill_and_no_more():
    assert judged()[0] == "pass"
    assert judged(answers=answers(lambda _: 1.0)[::-1])[0] == "fail"


def test_ranking_well_with_a_larger_error_than_no_video_does_not_pass():
    assert judged(lambda _: 40.0)[0] == "inconclusive"


def test_telling_segments_apart_is_no_skill():
    verdict, checks = judged(answers=SKATING.baseline(SAMPLES, SAMPLES))
    assert (verdict, checks["skill"].numbers["within_event_spearman"]) == ("fail", 0)


@pytest.mark.parametrize(("error", "verdict"), [(0.5, "pass"), (1.05, "pass"), (1.2, "fail")])
def test_the_challenger_may_be_worse_by_the_margin_only(error, verdict):
    assert (
        judged(lambda _: error, champion=champion_with(1, lambda _: 1.0))[1]["non-inferiority"].verdict
        == verdict
    )


def test_a_better_point_estimate_is_not_enough():
    verdict, checks = judged(
        lambda one: 3.0 if one.competition == "cup-00" else 0.5, champion=champion_with(1, lambda _: 1.0)
    )
    assert checks["non-inferiority"].numbers["challenger"] < checks["non-inferiority"].numbers["champion"]
    assert verdict == "inconclusive"


@pytest.mark.parametrize(
    ("ours", "theirs", "verdict", "words"),
    [
        ([1.5, 3.68, 5.86], 4.45, "inconclusive", "It is 17% better than the champion: its loss is 3.68"),
        ([3.6, 3.7, 3.8], 4.45, "pass", "It is 17% better than"),
        ([4.44, 4.45, 4.46], 4.45, "pass", "It is as good as"),
        ([4.6, 4.7, 4.8], 4.45, "pass", "It is 6% worse than"),
        ([6.6, 6.7, 6.8], 4.45, "fail", "It is 51% worse than"),
        ([1.0, 1.1, 1.2], 0.01, "fail", "It is far worse than"),
        ([1.0, 1.1, 1.2], 0.0, "fail", "It is worse than"),
    ],
)
def test_the_sentence_begins_with_how_much_better_or_worse_it_is(ours, theirs, verdict, words):
    check = non_inferiority(np.array(ours), np.full(3, theirs), list("ABC"), GateSettings())
    assert (check.verdict, check.sentence[: len(words)]) == (verdict, words)


def test_two_competitions_prove_nothing():
    champion = ChampionResults(version=1, indices=list(range(24)), answers=answers(lambda _: 9.0)[:24])
    assert judged(champion=champion)[0] == "inconclusive"


def test_a_champion_that_cannot_be_compared_gives_the_reason():
    verdict, checks = judged(champion=ChampionResults(version=1, problem="it takes video."))
    assert verdict == "inconclusive"
    assert "it takes video" in checks["non-inferiority"].sentence


def test_a_harmed_slice_vetoes_a_better_model():
    verdict, checks = judged(
        lambda one: 2.0 if one.details["segment"] == "free" else 0.3, champion=champion_with(1, lambda _: 1.0)
    )
    assert (verdict, checks["non-inferiority"].verdict) == ("fail", "pass")
    assert "segment: free" in checks["slices"].sentence


def test_small_steps_down_do_not_add_up():
    formers = [champion_with(1, lambda _: 0.85), champion_with(2, lambda _: 0.92)]
    verdict, checks = judged(champion=champion_with(3, lambda _: 0.98), former_champions=formers)
    assert (verdict, checks["non-inferiority"].verdict) == ("fail", "pass")
    assert "version 1" in checks["earlier champions"].sentence


@pytest.mark.parametrize(
    ("limits", "verdict"),
    [
        ({"floors": {"tes_spearman": 0.9}, "ceilings": {"tes_mse": 2}}, "pass"),
        ({"ceilings": {"tes_mse": 0.5}}, "fail"),
        ({"floors": {"tes_mse": 2}}, "fail"),
        ({"floors": {"tes_sperman": 0}}, "inconclusive"),
    ],
)
def test_floors_and_ceilings(limits, verdict):
    assert judged(policy=GateSettings(**limits))[0] == verdict


def test_nan_never_passes():
    def once_nan(one):
        return np.nan if one is SAMPLES[3] else 1.0

    assert judged(once_nan)[0] == judged(once_nan, held_out=False)[0] == "fail"
    assert judged(champion=champion_with(1, once_nan))[0] != "pass"


def test_without_held_out_competitions_the_verdict_is_inconclusive():
    assert judged(held_out=False)[0] == "inconclusive"
    assert judged(answers=answers(lambda _: 1.0)[::-1], held_out=False)[0] == "inconclusive"


@given(st.integers(0, 2**32 - 1), st.integers(2, 20))
def test_the_bound_and_the_p_value_are_scipys(seed, count):
    means = np.random.default_rng(seed).normal(size=count)
    assert t_bounds(means, 0.95)[1] == pytest.approx(
        stats.ttest_1samp(means, 0, alternative="less").confidence_interval().high
    )
    assert p_above_zero(means) == pytest.approx(stats.ttest_1samp(means, 0, alternative="greater").pvalue)


def test_holm_on_a_worked_example():
    assert holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])


def test_the_baseline_is_the_latest_mean_and_form_is_the_skaters_own():
    train = [sample(c, 0, {"tes": 10.0 * c, "pcs": 20.0}, skater="Ana" if c < 4 else "Bo") for c in range(7)]
    test = [sample(9, i, {"tes": 1.0, "pcs": 1.0}, skater=name) for i, name in enumerate(["ANA", "Cy"])]
    others = SKATING.other_baselines(train[::-1], test)
    assert [one.scores.tes for one in SKATING.baseline(train[::-1], test)] == [50, 50]
    assert [one.scores.tes for one in others[metrics.FORM]] == [20, 50]
    assert [one.scores.tes for one in others[metrics.OVERALL]] == [30, 30]


def test_skill_must_beat_both_means_but_not_the_skaters_form():
    close = answers(lambda _: 0.5)
    assert judged(baseline_answers=close)[1]["skill"].headline == "No skill shown beyond ranking"
    assert judged(other_baselines={metrics.OVERALL: close})[0] == "inconclusive"
    assert judged(other_baselines={metrics.FORM: close})[0] == "pass"


@pytest.mark.parametrize(
    ("refit", "served"), [(0.5, "refit"), (2.0, "refit"), (6.0, "measured"), (np.nan, "measured")]
)
def test_a_refit_is_served_unless_its_training_went_wrong(refit, served):
    assert served_fit(measured=1.0, refit=refit, blind=9.0)[0] == served


def test_noise_between_two_nearly_perfect_models_decides_nothing():
    champion, former = champion_with(2, lambda _: 0.001), champion_with(1, lambda _: 0.0001)
    assert judged(lambda _: 0.004, champion=champion, former_champions=[former])[0] == "pass"
    assert judged(lambda _: 0.2, champion=champion)[0] == "fail"


def test_coverage_is_the_share_of_totals_inside_their_intervals():
    given = answers(lambda _: 1.0)[:4]
    assert metrics.coverage(SKATING.scored(SAMPLES[:4], given)) is None
    ranges = {"intervals": {"tes": (0, 1), "pcs": (0, 1), "total": (44, 60)}}
    assert metrics.coverage(SKATING.scored(SAMPLES[:4], [one | ranges for one in given])) == 0.75
