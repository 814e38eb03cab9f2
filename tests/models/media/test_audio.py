import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidespin_models.media.audio import SAMPLE_RATE, sound_blocks, sound_windows
from sidespin_models.media.video import Video
from sidespin_models.media.writer import write_video
from tests.models.media.footage import beep, film, number_of, numbered


def sound_of(path, start=0.0, end=None):
    video = Video(path, path.name)
    return np.concatenate(list(sound_blocks(video, start, end or video.seconds)))


def onset(sound):
    return np.argmax(np.abs(sound) > 0.05) / SAMPLE_RATE


@pytest.mark.parametrize("extension", ["mp4", "mkv", "ts"])
@pytest.mark.parametrize(
    ("recording", "heard_at"),
    [
        pytest.param({"sound": beep(1.5, at=1)}, 1, id="shorter"),
        pytest.param({"sound": beep(6, at=1)}, 1, id="longer"),
        pytest.param({"sound": beep(2, at=1), "sound_start": 0.7}, 1.7, id="late"),
        pytest.param({"sound": beep(4, at=2), "pts": range(25, 100)}, 1, id="early"),
    ],
)
def test_sound_keeps_to_the_pictures_clock(tmp_path, extension, recording, heard_at):
    sound = sound_of(film(tmp_path / f"a.{extension}", 75, **recording))
    assert (len(sound), sound.dtype) == (3 * SAMPLE_RATE, np.float32)
    assert onset(sound) == pytest.approx(heard_at, abs=0.005)


@pytest.mark.parametrize("extension", ["mp4", "mkv", "ts"])
def test_a_late_cut_is_aligned_too(tmp_path, extension):
    sound = sound_of(film(tmp_path / f"a.{extension}", 200, sound=beep(8, at=6.5)), 6.25, 7.25)
    assert len(sound) == SAMPLE_RATE
    assert onset(sound) == pytest.approx(0.25, abs=0.005)


def test_no_sound_is_silence(tmp_path):
    assert np.array_equal(sound_of(film(tmp_path / "a.mp4", 60)), np.zeros(round(2.4 * SAMPLE_RATE)))


@pytest.mark.parametrize("channel", [0, 1, 2, 4, 5])
def test_surround_channels_are_mixed_in(tmp_path, channel):
    channels = np.zeros((6, 48_000))
    channels[channel] = beep(1, at=0.5)
    sound = sound_of(film(tmp_path / "a.mp4", 25, sound=channels, layout="5.1"))
    assert onset(sound) == pytest.approx(0.5, abs=0.005)


def test_a_broadcast_may_pause_its_sound_and_change_its_layout(tmp_path):
    first = film(tmp_path / "first.ts", 50, pts=range(25, 75), sound=beep(1, at=0.5), sound_start=1)
    stereo = np.stack([beep(2, at=1)] * 2)
    second = film(tmp_path / "b.ts", 50, pts=range(75, 125), sound=stereo, sound_start=3, layout="stereo")
    first.write_bytes(first.read_bytes() + second.read_bytes())
    sound = sound_of(first)
    assert (onset(sound), onset(sound[SAMPLE_RATE:])) == pytest.approx((0.5, 2), abs=0.005)


@pytest.fixture(scope="module")
def hiss(tmp_path_factory):
    sound = np.random.default_rng(0).normal(0, 0.1, 2 * 48_000)
    return film(tmp_path_factory.mktemp("hiss") / "a.mp4", 50, sound=sound)


@given(firsts=st.lists(st.integers(0, 30_000), max_size=5), length=st.integers(1, 20_000))
def test_windows_are_slices_of_the_whole(hiss, firsts, length):
    firsts = np.array(sorted([0, *firsts]))
    whole = np.pad(sound_of(hiss), (0, 20_000))
    windows = sound_windows(Video(hiss, "a"), firsts / SAMPLE_RATE, length / SAMPLE_RATE, 2)
    for first, window in zip(firsts, windows, strict=True):
        assert np.array_equal(window, whole[first : first + length])


def test_the_writer_is_repeatable_and_reads_back(tmp_path):
    paths = [tmp_path / "a.mp4", tmp_path / "b.mp4"]
    for path in paths:
        write_video(path, map(numbered, range(20)), 10, beep(2, at=1.2)[::3])
    assert paths[0].read_bytes() == paths[1].read_bytes()
    assert [number_of(picture) for picture in Video(paths[0], "a").frames_at([0, 1.2])] == [0, 12]
    assert onset(sound_of(paths[0])) == pytest.approx(1.2, abs=0.01)
