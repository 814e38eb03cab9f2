import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from sidespin_models.rallies.matching import f1_score, match_times

FRAMES = st.lists(st.integers(0, 40), max_size=10)


@given(FRAMES, FRAMES)
def test_as_many_strokes_are_matched_as_can_be_and_each_only_once(found, labelled):
    pairs = match_times([frame / 25 for frame in found], [frame / 25 for frame in labelled])

    near = np.abs(np.subtract.outer(found, labelled)) <= 3
    assert len(pairs) == near[linear_sum_assignment(near, maximize=True)].sum()
    assert all(near[pair] for pair in pairs)
    assert len({ours for ours, _ in pairs}) == len({theirs for _, theirs in pairs}) == len(pairs)


def test_finding_nothing_is_right_only_where_nothing_is_labelled():
    assert (f1_score(0, 0, 0), f1_score(0, 0, 3), f1_score(2, 3, 5)) == (1, 0, 0.5)
