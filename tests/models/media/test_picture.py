from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidespin_models.media.video import _SMOOTH, Geometry, PictureConverter, Video, assumed_matrix
from tests.models.media.footage import film, times_at_rate

# Width and height as shown, seconds, frames and sound.
AWKWARD = {
    "av1_video.mkv": (640, 360, 5, 125, False),
    "bbb_800x640_768kbps_30fps_avc_2b_firstpts_10_sec.mp4": (1137, 640, 4, 120, False),
    "bt601-525_480_interlaced_bff.mkv": (853, 480, 10.01, 300, True),
    "h265_10bits.mp4": (200, 200, 1, 30, False),
    "nasa_13013.mp4": (480, 270, 13.013, 390, True),
    "rotate-buck-bunny.mp4": (1080, 1920, 1.875, 45, True),
    "sample_android_slow_motion.mp4": (1280, 720, 0.525, 7, False),
    "testsrc2_odd_height_and_width_vp9.mp4": (321, 241, 1, 25, False),
    "video_90.mov": (320, 568, 0.1, 3, False),
}
CORNERS = np.uint8([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [255, 255, 255]]]).repeat(32, 0).repeat(48, 1)


def first_picture(path, short_side=None):
    [picture] = Video(path, path.name).frames([0], short_side)
    return picture.astype(int)


@given(
    sides=st.tuples(st.integers(16, 120), st.integers(16, 120)),
    short_side=st.integers(8, 130),
    layout=st.sampled_from(["yuv420p", "yuvj420p", "yuv422p", "yuv444p", "yuv420p10le", "rgba", "gray"]),
)
def test_every_pixel_is_what_one_call_of_the_scaler_gives(sides, short_side, layout):
    pixels = np.random.default_rng(0).integers(256, size=(*sides, 3), dtype=np.uint8)
    frame = av.VideoFrame.from_ndarray(pixels).reformat(format=layout, threads=1)
    picture = PictureConverter(Geometry.of(frame, 1), short_side)(frame)
    height, width = picture.shape[:2]
    options = {"src_colorspace": assumed_matrix(frame), "interpolation": _SMOOTH, "threads": 1}
    assert np.array_equal(picture, frame.reformat(width, height, "rgb24", **options).to_ndarray())


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_files_are_upright_in_proportion_and_whole(realdata, name):
    width, height, seconds, frames, sound = AWKWARD[name]
    video = Video(realdata / "awkward" / name, name)
    assert (video.width, video.height, video.frame_count, video.sound) == (width, height, frames, sound)
    assert video.seconds == pytest.approx(seconds, abs=0.002)

    *_, last = video.frames_at([*times_at_rate(video, 25), video.seconds], short_side=64)
    assert last.shape[1] / last.shape[0] == pytest.approx(width / height, abs=0.02)
    with av.open(video.path) as container:
        *_, frame = container.decode(container.streams.best("video"))
    rows, columns = last.shape[:2][:: -1 if frame.rotation % 180 else 1]
    plain = np.rot90(frame.to_ndarray(width=columns, height=rows, format="rgb24"), frame.rotation // 90)
    assert np.abs(last.astype(int) - plain).mean() < 8


def test_every_awkward_file_is_covered(realdata):
    assert {path.name for path in (realdata / "awkward").iterdir()} == set(AWKWARD)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_rotation_and_mirroring(tmp_path, degrees, mirrored):
    path = film(
        tmp_path / "a.mp4",
        [CORNERS],
        prepare=lambda stream: stream.set_display_rotation(degrees, hflip=mirrored),
    )
    turned = np.rot90(CORNERS, degrees // 90)
    assert np.abs(first_picture(path) - (turned[:, ::-1] if mirrored else turned)).mean() < 8


def test_wide_pixels_are_stretched_before_turning(tmp_path):
    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)
        stream.set_display_rotation(90)

    assert first_picture(film(tmp_path / "a.mp4", [CORNERS], prepare=prepare), 32).shape == (96, 32, 3)


@pytest.mark.parametrize(
    ("width", "tag", "full_range", "shares"),
    [
        (96, 1, False, (0.2126, 0.0722)),
        (96, 1, True, (0.2126, 0.0722)),
        (1280, 6, False, (0.299, 0.114)),
        (96, 2, False, (0.299, 0.114)),
        (1280, 2, False, (0.2126, 0.0722)),
    ],
)
def test_colour_range_and_matrix(tmp_path, width, tag, full_range, shares):
    colour = np.array([200, 40, 90])
    luma = colour @ [shares[0], 1 - sum(shares), shares[1]]
    chroma = np.array([(colour[2] - luma) / (2 - 2 * shares[1]), (colour[0] - luma) / (2 - 2 * shares[0])])
    if not full_range:
        luma, chroma = 16 + luma * 219 / 255, chroma * 224 / 255
    planes = np.repeat(np.round([luma, *(chroma + 128)]), [192, 48, 48])[:, None].repeat(width, 1)

    def prepare(stream):
        stream.codec_context.colorspace = tag
        stream.codec_context.color_range = 2 if full_range else 1

    frame = av.VideoFrame.from_ndarray(planes.astype(np.uint8), "yuv420p")
    path = film(tmp_path / "a.mp4", [frame], prepare=prepare, options={"qp": "1"})
    assert np.abs(first_picture(path, 32) - colour).max() <= 2


def test_high_dynamic_range_is_mapped_to_standard(tmp_path):
    def picture(name, transfer):
        options = {"color_trc": transfer, "color_primaries": "bt2020", "colorspace": "bt2020nc"}
        return first_picture(film(tmp_path / name, [np.full_like(CORNERS, (150, 120, 100))], options=options))

    # Shown as it is stored, such footage looks washed out.
    assert np.ptp(picture("pq.mp4", "smpte2084")[0, 0]) > 1.2 * np.ptp(picture("plain.mp4", "bt709")[0, 0])


def test_an_interlaced_frame_shows_one_moment(tmp_path):
    fields = np.zeros((64, 96, 3), np.uint8)
    fields[::2] = 255
    path = film(tmp_path / "a.mkv", [fields] * 3, options={"x264-params": "tff=1", "qp": "1"})
    picture = first_picture(path)
    assert picture.shape == (64, 96, 3) and picture.min() > 240
