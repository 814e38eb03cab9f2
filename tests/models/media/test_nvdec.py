"""All but the call into NVDEC is checked on the CPU too."""

import av
import numpy as np
import pytest
import torch

from sidespin_models.media import nvdec
from sidespin_models.media.crops import centre_crops
from sidespin_models.media.video import Video
from tests.models.encoders.small import CPU, needs_cuda
from tests.models.media.footage import film, number_of, numbered, times_at_rate

CUDA = torch.device("cuda")
REAL = [
    "awkward/bbb_800x640_768kbps_30fps_avc_2b_firstpts_10_sec.mp4",
    "awkward/sample_android_slow_motion.mp4",
    "awkward/video_90.mov",
    "footage/skating-axel-1080p.mp4",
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


@pytest.fixture
def gpu_decoder():
    if nvdec.library() is None:
        pytest.skip("needs the cuda extra")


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


@needs_cuda
@pytest.mark.usefixtures("gpu_decoder")
@pytest.mark.parametrize("name", KINDS)
def test_the_gpu_chooses_the_same_frames(tmp_path, name):
    video = filmed(tmp_path, name)
    pictures = torch.cat(list(nvdec.gpu_pictures(video, NUMBERS, 96, 4, CUDA))).cpu()
    assert list(map(number_of, pictures)) == list(map(number_of, video.frames(NUMBERS)))


@needs_cuda
@pytest.mark.usefixtures("gpu_decoder")
@pytest.mark.parametrize("name", REAL)
def test_the_gpu_gives_the_same_pictures(realdata, name):
    video = Video(realdata / name, name)
    numbers = video.timeline.numbers(times_at_rate(video, 5))
    pictures = torch.cat(list(nvdec.gpu_pictures(video, numbers, 224, 8, CUDA))).cpu()
    assert difference(pictures, np.stack(list(video.frames(numbers, 224)))) < 1.5


@needs_cuda
@pytest.mark.usefixtures("gpu_decoder")
def test_the_cpu_takes_over_what_the_gpu_refuses(tmp_path):
    video = Video(film(tmp_path / "tiny.mp4", 200, codec="libx265"), "tiny.mp4")
    on_gpu, on_cpu = (torch.cat(list(centre_crops(video, NUMBERS.reshape(2, 4), 64, d))) for d in (CUDA, CPU))
    assert difference(on_gpu.cpu(), on_cpu.numpy()) < 1.5
