import socket
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidespin_models.errors import InputError
from sidespin_models.media import video as reading
from sidespin_models.media.video import Video
from tests.models.media.footage import damage, edited, film, number_of, numbered, times_at_rate

OPEN_GOP = {"x264-params": "keyint=25:scenecut=0:bframes=3:b-adapt=0:open-gop=1"}
KINDS = {
    "h264.mp4": {},
    "open-gop.mp4": {"options": OPEN_GOP},
    "fragmented.mp4": {"muxing": {"movflags": "frag_keyframe+empty_moov"}},
    "h264.mkv": {},
    "h264.ts": {},
    "h264.flv": {},
    "h264.avi": {},
    "mpeg4.avi": {"codec": "mpeg4"},
    "hevc.mp4": {"codec": "libx265"},
    "vp9.webm": {"codec": "libvpx-vp9"},
    "mpeg2.mpg": {"codec": "mpeg2video"},
    "mpeg2.mxf": {"codec": "mpeg2video"},
    "wmv.asf": {"codec": "wmv2", "options": {"bf": "0"}},
    "late.mp4": {"pts": range(250, 450)},
}


def numbers_in(pictures):
    return [number_of(picture) for picture in pictures]


@pytest.fixture(scope="module", params=KINDS)
def video(request, tmp_path_factory):
    path = film(tmp_path_factory.mktemp("video") / request.param, 200, **KINDS[request.param])
    return Video(path.rename(path.with_name("0123abcd")), request.param)


def test_every_frame_is_read_in_order(video):
    assert (video.frame_count, video.seconds) == (200, pytest.approx(8))
    assert numbers_in(video.frames(range(200))) == list(range(200))
    assert (video.timeline.reading, video.timeline.spliced) == (1, False)
    assert video.timeline.times([0, 50, 200]) == pytest.approx([0, 2, 8])


@given(numbers=st.lists(st.integers(0, 199), max_size=8).map(sorted), threads=st.sampled_from([1, 3]))
def test_seeking_and_skipping_give_the_frames_asked_for(video, numbers, threads):
    assert numbers_in(video.frames(numbers, threads=threads)) == numbers


def test_a_late_start_is_reached_without_decoding_what_lies_before(tmp_path, monkeypatch):
    video = Video(film(tmp_path / "long.mp4", 500), "long.mp4")
    decoded, decode = [], reading.decode_tolerantly
    monkeypatch.setattr(reading, "decode_tolerantly", lambda *given: decoded.append(1) or decode(*given))
    assert numbers_in(video.frames([3, 480], threads=1)) == [3, 480]
    assert len(decoded) < 25


@pytest.mark.parametrize("extension", ["mp4", "mkv"])
@pytest.mark.parametrize("rate", ["24000/1001", "25", "30000/1001", "50", "60000/1001", "120"])
def test_frames_are_picked_by_time_at_any_rate(tmp_path, rate, extension):
    rate = Fraction(rate)
    video = Video(film(tmp_path / f"a.{extension}", 120, rate=rate), "a")
    assert video.seconds == pytest.approx(120 / rate, abs=2e-3)
    times = 0.2 + np.arange(20) / 25
    assert len(times) == 20
    shown = np.array(numbers_in(video.frames_at(times))) / float(rate)
    assert np.all(shown <= times + 2e-3) and np.all(times < shown + 1 / float(rate))
    assert numbers_in(video.frames_at(np.arange(120) / float(rate))) == list(range(120))


def test_a_variable_rate_holds_each_frame_until_the_next(tmp_path):
    video = Video(film(tmp_path / "a.mkv", 5, pts=[0, 1, 2, 100, 101]), "a.mkv")
    assert numbers_in(video.frames_at([-1, 0.04, 1, 3.9, 4, 99])) == [0, 1, 2, 2, 3, 4]


def test_frames_hidden_by_an_edit_are_left_out(tmp_path):
    video = Video(film(tmp_path / "trimmed.mp4", 60, pts=range(-10, 50)), "trimmed.mp4")
    assert (video.frame_count, video.seconds) == (50, pytest.approx(2))
    assert numbers_in(video.frames([0, 49])) == [10, 59]


@pytest.mark.parametrize(
    "pieces", [[(7, 20)], [(0, 30), (110, 60)], [(140, 20), (10, 70), (30, 5)], [(3, 9), (13, 9)]]
)
def test_an_edit_list_gives_the_frames_that_it_plays(tmp_path, pieces):
    video = Video(edited(film(tmp_path / "a.mov", 200), pieces), "a.mov")
    seams = (len(pieces) - 1) * 0.08 + 1e-6  # FFmpeg places each piece to within two frames.
    played = [number for first, count in pieces for number in range(first, first + count)]
    assert (video.seconds, video.timeline.reading) == (pytest.approx(len(played) / 25, abs=seams), 2)
    assert numbers_in(video.frames(range(video.frame_count))) == played
    assert numbers_in(video.frames([1, len(played) - 8])) == [played[1], played[-8]]


@pytest.mark.parametrize("b_frames", [0, 3])
def test_frames_that_share_a_timestamp_are_all_counted(tmp_path, b_frames):
    path = film(tmp_path / "a.mkv", 120, options={"x264-params": f"keyint=25:scenecut=0:bframes={b_frames}"})
    with av.open(path) as intact, av.open(tmp_path / "b.mkv", "w") as copy:
        stream = copy.add_stream_from_template(intact.streams.video[0])
        for place, packet in zip(range(120), intact.demux(video=0), strict=False):
            packet.pts -= 40 * (packet.pts // 40 in (5, 6, 52, 75, 119)) + 40 * (packet.pts == 240)
            packet.dts, packet.stream = 40 * (place - 6), stream
            copy.mux(packet)
    video = Video(tmp_path / "b.mkv", "b.mkv")
    assert (video.frame_count, video.timeline.reading) == (120, 2)
    assert numbers_in(video.frames(range(120))) == list(range(120))
    assert numbers_in(video.frames([5, 75, 110])) == [5, 75, 110]
    assert numbers_in(video.frames_at(np.arange(110) / 25)) == list(range(110))


def test_a_recording_that_begins_between_keyframes_starts_at_the_first(tmp_path):
    path = film(tmp_path / "a.ts", 100)
    path.write_bytes(path.read_bytes()[188 * 20 :])
    video = Video(path, "a.ts")
    assert numbers_in(video.frames(range(video.frame_count))) == list(range(25, 100))


def test_decreasing_numbers_are_refused(tmp_path):
    with pytest.raises(ValueError, match="increasing"):
        list(Video(film(tmp_path / "a.mp4"), "a.mp4").frames([2, 1]))


@pytest.mark.parametrize("threads", [1, 3])
def test_a_few_damaged_frames_are_replaced_by_neighbours(tmp_path, threads):
    video = Video(damage(film(tmp_path / "a.mp4", 100), [30, 31, 32, 99]), "a.mp4")
    numbers = numbers_in(video.frames(range(100), threads=threads))
    assert len(numbers) == 100
    assert numbers[:25] == list(range(25)) and numbers[50:90] == list(range(50, 90))


def test_a_long_damaged_stretch_is_an_error_that_names_the_file(tmp_path):
    video = Video(damage(film(tmp_path / "stored.mp4", 250), range(50, 200)), "Free skate.mp4")
    with pytest.raises(InputError, match=r"Free skate\.mp4: .* around second 4"):
        list(video.frames(range(250)))


def test_one_damaged_timestamp_does_not_stretch_the_video(tmp_path):
    with av.open(film(tmp_path / "a.ts", 100)) as intact, av.open(tmp_path / "b.ts", "w") as copy:
        stream = copy.add_stream_from_template(intact.streams.video[0])
        for place, packet in zip(range(100), intact.demux(video=0), strict=False):
            packet.pts += 3600 * 90_000 * (place == 40)
            packet.stream = stream
            copy.mux(packet)
    video = Video(tmp_path / "b.ts", "b.ts")
    assert video.seconds == pytest.approx(4)
    assert np.abs(numbers_in(video.frames_at(times_at_rate(video, 25))) - np.arange(100)).sum() == 1


def test_a_pause_in_a_recording_is_an_error_only_where_it_is_read(tmp_path):
    video = Video(film(tmp_path / "a.mkv", 50, pts=[*range(25), *range(2500, 2525)]), "a.mkv")
    assert numbers_in(video.frames_at([0.4, 100.4])) == [10, 35]
    with pytest.raises(InputError, match="no picture for more than 10 s after second 1"):
        video.frames_at(times_at_rate(video, 25))


def test_joined_recordings_are_refused_rather_than_mixed(tmp_path):
    path = film(tmp_path / "a.ts", 100)
    path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(InputError, match="clock jumps back"):
        Video(path, "a.ts")


def test_a_script_cannot_open_another_file(tmp_path):
    film(tmp_path / "other.mp4")
    script = tmp_path / "script"
    script.write_text("ffconcat version 1.0\nfile other.mp4\n")
    with av.open(script) as unguarded:
        assert next(unguarded.decode(video=0))
    with pytest.raises(InputError, match="not a video"):
        Video(script, "script.mp4")


def test_a_playlist_cannot_open_a_url(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        playlist = tmp_path / "list.m3u8"
        playlist.write_text(f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{url}\n#EXT-X-ENDLIST\n")
        with pytest.raises(InputError, match="not a video"):
            Video(playlist, "list.mp4")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_change_of_resolution_keeps_the_first_size(tmp_path):
    small = film(tmp_path / "small.ts", 25, options={"bf": "0", "x264-params": ""})
    doubled = [numbered(n).repeat(2, 0).repeat(2, 1) for n in range(25, 50)]
    large = film(tmp_path / "large.ts", doubled, pts=range(25, 50), options={"bf": "0", "x264-params": ""})
    small.write_bytes(small.read_bytes() + large.read_bytes())
    pictures = list(Video(small, "a.ts").frames(range(50)))
    assert {picture.shape for picture in pictures} == {(64, 96, 3)}
    assert numbers_in(pictures) == list(range(50))
