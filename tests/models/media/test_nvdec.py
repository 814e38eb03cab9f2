"""Without a GPU, FFmpeg stands in for NVDEC behind PyNvVideoCodec's interface."""

import sys

import av
import numpy as np
import pytest
import torch

from sidespin_models.gpu.checks import recorded, start_checks
from sidespin_models.media import nvdec
from sidespin_models.media.crops import centre_crops
from sidespin_models.media.video import Video
from tests.models.encoders.small import CPU
from tests.models.media.footage import film, noise, number_of, numbered, times_at_rate

REAL = [
    "awkward/bbb_800x640_768kbps_30fps_avc_2b_firstpts_10_sec.mp4",
    "awkward/sample_android_slow_motion.mp4",
    "awkward/video_90.mov",
    "footage/skating-axel-1080p.mp4",
    "footage/table-tennis-rally-720p.mp4",  # It begins at a keyframe that is no IDR frame.
]
KINDS = {
    "a.mp4": {},
    "a.mkv": {},
    "a.ts": {},
    "hevc.mp4": {"codec": "libx265"},
    "trimmed.mp4": {"pts": range(-10, 190)},
}
NUMBERS = np.array([0, 1, 1, 30, 140, 141, 188, 189])


def filmed(folder, name):
    """Large enough for NVDEC, which has a least size."""
    pictures = [numbered(number).repeat(3, 0).repeat(2, 1) for number in range(200)]
    return Video(film(folder / name, pictures, **KINDS[name]), name)


def difference(ours, theirs):
    assert ours.shape == theirs.shape
    return np.abs(np.asarray(ours).astype(int) - theirs).mean()


@pytest.mark.parametrize("name", REAL)
def test_scaling_and_colours_agree_with_ffmpeg(realdata, name):
    video = Video(realdata / name, name)
    assert nvdec.suits_gpu(video)
    planes = video.first_frame.to_ndarray()
    luma, chroma = planes[: video.first_frame.height], planes[video.first_frame.height :]
    surface = np.vstack([luma, chroma.reshape(2, -1).T.reshape(chroma.shape)])
    [picture] = nvdec.nv12_to_pictures(torch.from_numpy(surface)[None], video, 224)
    assert difference(picture, next(video.frames([0], 224))) < 1


@pytest.mark.parametrize("name", ["av1_video.mkv", "h265_10bits.mp4", "bt601-525_480_interlaced_bff.mkv"])
def test_other_footage_is_left_to_the_cpu(realdata, name):
    assert not nvdec.suits_gpu(Video(realdata / "awkward" / name, name))


@pytest.mark.parametrize("name", KINDS)
def test_the_packets_for_nvdec_need_nothing_from_the_container(tmp_path, name):
    video = filmed(tmp_path, name)

    def bare_decoder(stream, packets, needed):
        decoder = av.CodecContext.create(video.codec, "r")
        for packet in nvdec.annex_b(video, stream, packets):
            bare = av.Packet(bytes(packet))
            bare.pts = packet.pts
            yield from ((frame.pts, frame) for frame in decoder.decode(bare))
        yield from ((frame.pts, frame) for frame in decoder.decode(None))

    chosen = [number_of(frame.to_ndarray(format="rgb24")) for frame in video.choose(NUMBERS, bare_decoder)]
    assert chosen == [number_of(picture) for picture in video.frames(NUMBERS)]


@pytest.mark.parametrize("name", KINDS)
def test_the_gpu_chooses_the_same_frames(tmp_path, name, cuda):
    video = filmed(tmp_path, name)
    pictures = torch.cat(list(nvdec.gpu_pictures(video, NUMBERS, 96, 4, cuda))).cpu()
    assert list(map(number_of, pictures)) == list(map(number_of, video.frames(NUMBERS)))


@pytest.mark.parametrize("name", REAL)
def test_the_gpu_gives_the_same_pictures(realdata, name, cuda):
    video = Video(realdata / name, name)
    numbers = video.timeline.numbers(times_at_rate(video, 5)[:10])
    pictures = torch.cat(list(nvdec.gpu_pictures(video, numbers, 224, 8, cuda))).cpu()
    assert difference(pictures, np.stack(list(video.frames(numbers, 224)))) < 1.5


def test_the_cpu_takes_over_what_the_gpu_refuses(tmp_path, cuda):
    video = Video(film(tmp_path / "tiny.mp4", 200, codec="libx265"), "tiny.mp4")
    on_gpu, on_cpu = (torch.cat(list(centre_crops(video, NUMBERS.reshape(2, 4), 64, d))) for d in (cuda, CPU))
    assert difference(on_gpu.cpu(), on_cpu.numpy()) < 1.5


def test_the_cpu_takes_over_where_the_resolution_changes(tmp_path, cuda):
    def half(numbers, zoom):
        pictures = [numbered(number).repeat(3 * zoom, 0).repeat(2 * zoom, 1) for number in numbers]
        return film(tmp_path / "half.ts", pictures, pts=numbers, options={"bf": "0", "x264-params": ""})

    (tmp_path / "a.ts").write_bytes(half(range(8), 1).read_bytes() + half(range(8, 16), 2).read_bytes())
    video, numbers = Video(tmp_path / "a.ts", "a.ts"), np.arange(16).reshape(4, 4)
    on_gpu, on_cpu = (torch.cat(list(centre_crops(video, numbers, 64, d))) for d in (cuda, CPU))
    assert difference(on_gpu.cpu(), on_cpu.numpy()) < 1.5


def crops_and_checks(video, device):
    crops = torch.cat(list(centre_crops(video, NUMBERS.reshape(4, 2), 64, device))).cpu()
    return crops, [check.problem for check in recorded()]


def negative(groups):
    return (255 - pictures for pictures in groups)


def out_of_memory_later(groups):
    yield next(groups)
    raise torch.OutOfMemoryError


@pytest.mark.parametrize(
    ("spoil", "problem"), [(negative, "off the plain path"), (out_of_memory_later, "free memory")]
)
def test_a_gpu_decoder_that_errs_changes_no_picture(tmp_path, cuda, monkeypatch, spoil, problem):
    video, decode = filmed(tmp_path, "a.mp4"), nvdec.gpu_pictures
    expected, _ = crops_and_checks(video, CPU)
    starts = []

    def spoilt(*arguments):
        starts.append(arguments)
        if len(starts) > 1:
            raise torch.OutOfMemoryError
        yield from spoil(decode(*arguments))

    monkeypatch.setattr(nvdec, "gpu_pictures", spoilt)
    crops, problems = crops_and_checks(video, cuda)
    assert difference(crops, expected.numpy()) < 1.5
    assert problem in problems[-1]


def test_a_missing_decoder_is_named_with_its_remedy_unless_fast_paths_are_off(tmp_path, cuda, monkeypatch):
    monkeypatch.setitem(sys.modules, "PyNvVideoCodec", None)
    video = filmed(tmp_path, "a.mp4")
    assert "Install sidespin's `cuda` extra" in crops_and_checks(video, cuda)[1][0]
    start_checks("off")
    assert crops_and_checks(video, cuda)[1] == []


def test_the_gpu_starts_at_a_keyframe_that_is_no_idr_frame(tmp_path, cuda):
    pictures = [numbered(number).repeat(3, 0).repeat(2, 1) for number in range(120)]
    options = {"x264-params": "open-gop=1:keyint=20:min-keyint=20:scenecut=0:b-adapt=0"}
    video, numbers = Video(film(tmp_path / "a.mp4", pictures, options=options), "a.mp4"), np.arange(100, 104)
    [pictures] = nvdec.gpu_pictures(video, numbers, 96, 4, cuda)
    assert list(map(number_of, pictures.cpu())) == numbers.tolist()


def test_nvdec_is_checked_against_a_cpu_that_deblocks_as_it_does(tmp_path, cuda):
    pictures = [picture.repeat(3, 0).repeat(2, 1) for picture in noise(8)]
    video = Video(film(tmp_path / "a.mp4", pictures, options={"qp": "40"}), "a.mp4")
    numbers = np.arange(8).reshape(2, 4)
    for mode in ("on", "off"):
        start_checks(mode)
        exact, rough = (list(centre_crops(video, numbers, 64, cuda, deblock)) for deblock in (True, False))
        assert torch.equal(torch.cat(exact), torch.cat(rough))
