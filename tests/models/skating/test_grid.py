import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sidespin_models.skating.features.extraction import ClipGrid


@given(frames=st.integers(125, 60_000))
def test_clips_keep_to_the_papers_frames_and_cover_the_routine(frames):
    grid = ClipGrid.covering(frames / 25)
    starts = np.round(grid.starts * 25)
    assert grid.frames == frames and starts[0] == 0 and starts[-1] == frames - 125
    assert np.all(np.diff(starts)[:-1] == 50) and np.all(np.diff(starts) > 0)
    assert np.all(np.diff(grid.clips) == 1)
    assert np.all(grid.clips[:, 0] * 8 >= starts - 1) and np.all(grid.clips[:, -1] * 8 + 8 <= starts + 126)
    times = grid.frame_times(8)
    assert np.array_equal(np.unique(grid.clips), np.arange(len(times)))
    assert frames - 7 <= round(times.max() * 25) < frames


@given(seconds=st.floats(1e-3, 5), frames_per_run=st.sampled_from([1, 2, 4, 8]))
def test_a_short_routine_is_one_clip(seconds, frames_per_run):
    grid = ClipGrid.covering(seconds)
    times = grid.frame_times(frames_per_run)
    assert grid.clips.shape == (1, 15) and times.shape == (grid.clips.max() + 1, frames_per_run)
    assert times.max() < seconds


def test_four_minutes_need_six_and_a_quarter_runs_a_clip():
    grid = ClipGrid.covering(240)
    assert (len(grid.clips), len(grid.frame_times(8))) == (119, 750)
