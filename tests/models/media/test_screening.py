import signal
import time
from contextlib import closing
from dataclasses import asdict

import numpy as np
import psutil
import pytest

from benchmarks.junk import VIDEOS, write_junk_videos
from sidespin_models.media import inspection
from sidespin_models.media.info import FootageRules, UnreadableFileError
from sidespin_models.media.inspection import DecoderPool
from sidespin_models.media.screening import ScreenedVideo, Thumbnail, check_pictures
from sidespin_models.media.video import Video
from sidespin_models.media.writer import write_video
from tests.models.media.footage import damage, film

RULES = FootageRules(noun="stroke", unit="frames", shortest_seconds=0.1, longest_seconds=30, sound=True)
REASONS = {
    "blank": ("black", "black with a timecode", "white", "dark grain", "fade", "black from halfway"),
    "noise": ("static", "coarse noise"),
    "test card": ("colour bars", "moving test card"),
    "frozen": ("frozen", "frozen with a timecode", "frozen with grain"),
    "loop": ("looped",),
}


def scene(count):
    """A small figure that crosses a still hall, filmed from a tripod."""
    pictures = np.tile(np.linspace(60, 200, 128).astype(np.uint8)[:, None], (count, 96, 1, 3))
    for picture, left in zip(pictures, np.linspace(0, 120, count).astype(int), strict=True):
        picture[40:60, left : left + 6] = 10
    return pictures


@pytest.fixture(scope="module")
def decoders():
    with closing(DecoderPool()) as pool:
        yield pool


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    path = tmp_path_factory.mktemp("good") / "good.mp4"
    write_video(path, scene(60), sound=np.random.default_rng(0).normal(0, 0.1, 38_400))
    return path


@pytest.fixture(scope="module")
def junk(good):
    return write_junk_videos(good, good.parent)


def concerns(decoders, path, begin=0, end=None, rules=RULES):
    video = ScreenedVideo(path, path.name, rules, decoders)
    span = video.span(begin, end)
    before = video.concerns_before(span)
    list(video.frames(span[::2], 96))
    return before + video.concerns_after(span)


def test_the_child_gives_the_frames_that_this_process_would(decoders, good):
    numbers = [0, 7, 7, 30, 59]
    given = list(ScreenedVideo(good, "a", RULES, decoders).frames(numbers, 48))
    np.testing.assert_array_equal(given, list(Video(good, "a").frames(numbers, 48)))
    assert concerns(decoders, good) == []


def test_no_picture_is_decoded_in_this_process(decoders, good, monkeypatch):
    here = Video(good, "a")
    monkeypatch.setattr(Video, "_decode", None)
    screened = ScreenedVideo(good, "a", RULES, decoders)
    assert screened.geometry == here.geometry and screened.declared_seconds == here.declared_seconds > 0
    np.testing.assert_equal(asdict(screened.timeline), asdict(here.timeline))
    assert concerns(decoders, good) == []


@pytest.mark.parametrize("kind", VIDEOS)
def test_junk_is_refused_for_what_it_is(decoders, junk, kind):
    [concern] = concerns(decoders, junk[kind])
    [reason] = [reason for reason, kinds in REASONS.items() if kind in kinds]
    assert concern.refuses and reason in concern.message


@pytest.mark.parametrize(
    ("height", "travel", "grain", "frozen"),
    [(8, 8, 0, True), (8, 8, 4, False), (20, 8, 0, False), (8, 110, 0, False)],
    ids=["like a clock", "in a live picture", "taller than a clock", "crossing the hall"],
)
def test_a_small_figure_is_told_from_a_clock(height, travel, grain, frozen):
    hall = np.linspace(60, 200, 128)[:, None]
    pictures = (hall + np.random.default_rng(0).normal(0, grain, (16, 96, 128, 1))).repeat(3, axis=3)
    for picture, left in zip(pictures, np.linspace(0, travel, 16).astype(int), strict=True):
        picture[40 : 40 + height, left : left + 4] = 10
    thumbnails = [Thumbnail.of(picture) for picture in pictures.astype(np.uint8)]
    found = [concern.message for concern in check_pictures(thumbnails, np.full(16, 0.1))]
    assert found == (["The picture is frozen for 100% of the time."] if frozen else [])


def test_a_cut_is_judged_by_its_own_frames(decoders, junk):
    assert concerns(decoders, junk["black from halfway"], 0, 30) == []
    [concern] = concerns(decoders, junk["black from halfway"], 0, 36)
    assert not concern.refuses and "blank for 17%" in concern.message


def test_a_cut_may_be_too_short_or_too_long(decoders, good):
    assert "With 1 frame (0.04 s), it is too short" in concerns(decoders, good, 5, 6)[0].message
    [concern] = concerns(decoders, good, rules=RULES.model_copy(update={"longest_seconds": 2}))
    assert concern.refuses and "too long for one stroke" in concern.message


def test_damage_lasts_until_a_keyframe_and_much_of_it_is_refused(decoders, tmp_path):
    path = damage(film(tmp_path / "a.mp4", list(scene(400))), [26])
    [glitch] = concerns(decoders, path)
    assert not glitch.refuses and "of the picture is damaged" in glitch.message
    assert concerns(decoders, path, 25, 75)[0].refuses
    assert concerns(decoders, path, 100, 200) == []


def test_frames_that_are_lost_at_the_end_count_as_damaged(decoders, tmp_path):
    """As when a download that had reserved its space was cut short."""
    [lost] = concerns(decoders, damage(film(tmp_path / "a.mp4", list(scene(40))), range(25, 40)))
    assert lost.refuses and "of the picture is damaged" in lost.message


@pytest.mark.parametrize(("sent", "problem"), [(signal.SIGSEGV, "crashes"), (signal.SIGALRM, "hang")])
def test_a_decoder_that_ends_in_mid_video_costs_that_video(good, sent, problem):
    others = set(psutil.Process().children())
    with closing(DecoderPool()) as pool:
        frames = ScreenedVideo(good, "good.mp4", RULES, pool).frames(range(60))
        next(frames)
        [child] = set(psutil.Process().children()) - others
        child.send_signal(sent)
        with pytest.raises(UnreadableFileError, match=rf"good\.mp4: .*{problem}"):
            list(frames)
        assert concerns(pool, good) == []


def test_a_child_that_is_suspended_in_the_middle_of_a_picture_loses_none_of_it(good, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    others, numbers = set(psutil.Process().children()), range(4)
    with closing(DecoderPool()) as pool:
        frames = ScreenedVideo(good, "good.mp4", RULES, pool).frames(numbers, 400)
        given = [next(frames)]
        [child] = set(psutil.Process().children()) - others
        for send in (child.suspend, child.resume):
            time.sleep(0.2)  # The next picture does not fit in the pipe.
            send()
        np.testing.assert_array_equal([*given, *frames], list(Video(good, "a").frames(numbers, 400)))


def test_a_slow_reader_is_not_taken_for_a_hang(good, monkeypatch):
    monkeypatch.setattr(inspection, "PATIENCE", 2.0)
    others = set(psutil.Process().children())
    with closing(DecoderPool()) as pool:
        frames = ScreenedVideo(good, "good.mp4", RULES, pool).frames(range(60))
        next(frames)
        [child] = set(psutil.Process().children()) - others
        with pytest.raises(psutil.TimeoutExpired):
            child.wait(2.5)
        assert len(list(frames)) == 59
