"""Decodes on an NVIDIA GPU with PyNvVideoCodec. PyAV still reads the file and `Video` picks the frames."""

from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from types import ModuleType

import av
import numpy as np
import torch
from av.bitstream import BitStreamFilterContext
from av.video.reformatter import ColorRange, Colorspace
from torch import Tensor
from torch.nn.functional import interpolate

from sidespin_models.errors import InfrastructureError
from sidespin_models.gpu.device import first_line
from sidespin_models.media.container import is_among
from sidespin_models.media.video import Video, assumed_matrix, is_high_dynamic_range

# The shares of red and blue in luma, by FFmpeg's number for the colour matrix.
_BT709, _BT601 = (0.2126, 0.0722), (0.299, 0.114)
_MATRICES = {1: _BT709, 5: _BT601, 6: _BT601}


def library() -> ModuleType:
    """PyNvVideoCodec, which loads only where the driver has its video libraries."""
    try:
        import PyNvVideoCodec
    except (ImportError, RuntimeError) as error:
        raise InfrastructureError(
            f"PyNvVideoCodec did not load ({first_line(error)}). Install sidespin's `cuda` extra, and in a "
            "container add `video` to NVIDIA_DRIVER_CAPABILITIES."
        ) from error
    return PyNvVideoCodec


def suits_gpu(video: Video) -> bool:
    """Progressive 8-bit 4:2:0 H.264 and HEVC, which is most footage."""
    if not video.IN_PROCESS:
        return False
    frame = video.first_frame
    return (
        video.codec in ("h264", "hevc")
        and frame.format.name in ("yuv420p", "yuvj420p")
        and _luma_shares(frame) is not None
        and not video.timeline.spliced
        and not (frame.interlaced_frame or video.timeline.decode_order or is_high_dynamic_range(frame))
    )


def gpu_pictures(
    video: Video, numbers: np.ndarray, short_side: int, group: int, device: torch.device
) -> Generator[Tensor]:
    """What `Video.frames` gives, as uint8 [group, height, width, 3] on the GPU's default stream."""
    # On a stream of its own, one video's work does not queue behind the encoders'.
    side = torch.cuda.Stream(device)
    shape = (video.first_frame.height * 3 // 2, video.first_frame.width)
    with closing(video.choose(numbers, partial(_decode, side=side, video=video))) as frames:
        while True:
            with torch.cuda.stream(side):
                surfaces = list(islice(frames, group))
                if not surfaces:
                    return
                # It raises where the resolution has changed, and the CPU takes over.
                stacked = torch.stack(surfaces).reshape(len(surfaces), *shape)
                pictures = nv12_to_pictures(stacked, video, short_side)
            side.synchronize()
            pictures.record_stream(torch.cuda.default_stream(device))
            yield pictures


def annex_b(video: Video, stream: av.VideoStream, packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
    """Packets with start codes and parameter sets, as NVDEC needs them."""
    # The first filter gives parameter sets to IDR frames only, and a broadcast may begin at another keyframe.
    converter = BitStreamFilterContext(f"{video.codec}_mp4toannexb,dump_extra", stream)
    for packet in packets:
        if packet.size:
            yield from converter.filter(packet)


def _decode(
    stream: av.VideoStream,
    packets: Iterator[av.Packet],
    needed: np.ndarray,
    side: torch.cuda.Stream,
    video: Video,
) -> Iterator[tuple[int, Tensor]]:
    nvc = library()
    decoder = nvc.CreateDecoder(
        gpuid=side.device.index,
        codec=getattr(nvc.cudaVideoCodec, video.codec.upper()),
        cudacontext=0,  # The device's primary context, which PyTorch uses too.
        cudastream=side.cuda_stream,
        usedevicememory=True,
    )
    origin = int(video.timeline.keyframes[0])  # A file's pts may be negative, and the decoder's may not.

    def kept(data: object) -> list[tuple[int, Tensor]]:
        # The decoder writes over its surfaces at the next packet, so those needed are copied now.
        surfaces = [(frame.timestamp + origin, frame) for frame in decoder.Decode(data)]
        return [
            (timestamp, torch.from_dlpack(frame).clone())
            for timestamp, frame in surfaces
            if is_among(timestamp, needed)
        ]

    try:
        for packet in annex_b(video, stream, packets):
            data = nvc.PacketData()
            data.bsl_data, data.bsl = packet.buffer_ptr, packet.size
            data.pts = max(0, (packet.pts or 0) - origin)
            yield from kept(data)
        yield from kept(nvc.PacketData())  # An empty packet flushes it.
    finally:
        side.synchronize()  # Copies may still be reading the surfaces that go with the decoder.


def nv12_to_pictures(surfaces: Tensor, video: Video, short_side: int) -> Tensor:
    """uint8 NV12 [frames, height * 3 / 2, width] to upright RGB uint8 [frames, height', width', 3].

    The planes are scaled first, so that colours are converted for the small picture only.
    """
    frame, geometry = video.first_frame, video.geometry
    resize = partial(interpolate, size=geometry.stored_size(short_side), mode="bilinear", antialias=True)
    chroma = surfaces[:, frame.height :].unflatten(2, (-1, 2)).permute(0, 3, 1, 2)
    luma = resize(surfaces[:, None, : frame.height].float())[:, 0]
    blue, red = (resize(chroma.float()) - 128).unbind(1)

    shares = _luma_shares(frame)
    assert shares is not None
    red_share, blue_share = shares
    green_share = 1 - red_share - blue_share
    limited = frame.color_range != ColorRange.JPEG and frame.format.name != "yuvj420p"
    # The factors are multiplied out here, since at each call of PyTorch the readers hand the GIL around.
    to_red, to_blue = ((2 - 2 * share) * (219 / 224 if limited else 1) for share in shares)
    green = luma.add(red, alpha=-to_red * red_share / green_share)
    green.add_(blue, alpha=-to_blue * blue_share / green_share)
    pictures = torch.stack([luma.add(red, alpha=to_red), green, luma.add(blue, alpha=to_blue)], dim=-1)
    if limited:
        pictures.sub_(16).mul_(255 / 219)
    pictures = pictures.round_().clamp_(0, 255).to(torch.uint8)
    if geometry.transposed:
        pictures = pictures.transpose(1, 2)
    return pictures.flip([axis + 1 for axis in geometry.mirrored_axes])


def _luma_shares(frame: av.VideoFrame) -> tuple[float, float] | None:
    if assumed := assumed_matrix(frame):
        return _BT709 if assumed == Colorspace.ITU709 else _BT601
    return _MATRICES.get(frame.colorspace)
