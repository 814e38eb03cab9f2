"""Decoding in pieces gives what one decoder gives, and reference frames are told without decoding."""

import threading
from contextlib import closing, nullcontext

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidespin_models.media import video as reading
from sidespin_models.media.container import Timeline
from sidespin_models.media.video import Video
from tests.models.media.footage import damage, film, number_of

X264 = "keyint=25:scenecut=0:b-adapt=0"
KINDS = {
    "h264.mp4": {},
    "h264.mkv": {},
    "h264.ts": {},
    "hevc.mp4": {"codec": "libx265"},
    "hevc.ts": {"codec": "libx265"},
    "long-runs.mp4": {"options": {"x264-params": f"{X264}:bframes=11:b-pyramid=none"}},
}


@pytest.fixture(autouse=True)
def short_pieces(monkeypatch):
    monkeypatch.setattr(reading, "_PIECE_SECONDS", 1.5)


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    return {name: Video(film(folder / name, 250, **kind), name) for name, kind in KINDS.items()}


def decoded(video, numbers, threads, **options):
    return np.stack(list(video.frames(numbers, 32, threads, **options)))


@pytest.mark.parametrize("name", KINDS)
def test_disposable_frames_are_those_that_ffmpeg_skips(videos, name):
    timeline = videos[name].timeline
    with av.open(videos[name].path) as container:
        container.streams.video[0].codec_context.skip_frame = "NONREF"
        kept = {frame.pts for frame in container.decode(video=0)}
    assert set(timeline.disposable) == set(timeline.pts) - kept != set()


@pytest.mark.parametrize("deblock", [True, False])
@pytest.mark.parametrize("name", KINDS)
def test_pieces_give_the_pictures_of_one_decoder(videos, name, deblock, monkeypatch):
    video, numbers = videos[name], np.sort(np.random.default_rng(0).integers(3, 250, 70))
    assert len(video.timeline.pieces(numbers, 1.5)) > 3
    with monkeypatch.context() as patch:
        patch.setattr(reading, "suppress", lambda _: nullcontext())  # No falling back on one decoder.
        in_pieces = decoded(video, numbers, 3, deblock=deblock)
    assert list(map(number_of, in_pieces)) == numbers.tolist()
    assert np.array_equal(in_pieces, decoded(video, numbers, 1, deblock=deblock))


def test_keyframes_that_lean_on_earlier_frames_begin_no_piece(tmp_path):
    options = {"x264-params": f"{X264}:intra-refresh=1"}
    timeline = Video(film(tmp_path / "a.mp4", 150, options=options), "a.mp4").timeline
    assert len(timeline.keyframes) > 3 and len(timeline.pieces(np.arange(150), 1)) == 1


@pytest.mark.parametrize("packets", [[10], [100], range(148, 160)], ids=["first", "keyframe", "border"])
def test_damage_is_hidden_and_counted_as_by_one_decoder(tmp_path, packets):
    path, numbers = damage(film(tmp_path / "a.mp4", 250), packets), np.arange(250)
    one, several = Video(path, "a.mp4"), Video(path, "a.mp4")
    expected = list(map(number_of, decoded(one, numbers, 1)))
    assert list(map(number_of, decoded(several, numbers, 2))) == expected
    assert several.damaged == one.damaged != set()


def test_a_reader_that_stops_early_leaves_no_thread(videos):
    before = threading.active_count()
    with closing(videos["h264.mp4"].frames(np.arange(250), 32, 2)) as pictures:
        next(pictures)
        assert threading.active_count() > before
    assert threading.active_count() == before


@given(
    st.lists(st.booleans(), min_size=40, max_size=40),
    st.lists(st.integers(0, 39), min_size=1, max_size=20),
    st.sampled_from([0.01, 0.048, 0.1]),
)
def test_a_frame_gives_way_to_a_reference_only_within_reach(disposable, numbers, reach):
    pts, numbers = np.arange(40), np.sort(numbers)
    timeline = Timeline("a", pts, pts[:1], 0.04, 1.6, False, disposable=pts[disposable])
    found = timeline.nearest_references(numbers, reach)
    assert np.all(np.diff(found) >= 0)
    references = [n for n in range(numbers[0], numbers[-1] + 1) if not disposable[n]]
    for number, chosen in zip(numbers, found, strict=True):
        near = [n for n in references if abs(n - number) * 0.04 <= reach]
        assert chosen == min(near, key=lambda n: abs(n - number), default=number)
