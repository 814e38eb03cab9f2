"""Test videos whose every frame shows its own number, in any codec and container."""

import struct
from fractions import Fraction

import av
import numpy as np

WIDTH, HEIGHT, BITS = 96, 64, 12


def numbered(number):
    """Black and white bars that spell the number in binary."""
    bars = np.repeat((number >> np.arange(BITS)) & 1, WIDTH // BITS) * 255
    return np.broadcast_to(bars[None, :, None], (HEIGHT, WIDTH, 3)).astype(np.uint8, order="C")


def number_of(picture):
    row = np.asarray(picture)[len(picture) // 2, :, 1]
    middles = ((np.arange(BITS) + 0.5) * len(row) / BITS).astype(int)
    return int((row[middles] > 127) @ (1 << np.arange(BITS)))


def film(
    path,
    pictures=50,
    *,
    rate=25,
    codec="libx264",
    pts=None,
    sound=None,
    sound_start=0.0,
    layout="mono",
    prepare=lambda stream: None,
    options=None,
    muxing=None,
):
    """`pictures` is a count, or arrays or frames. `sound` is [channels, samples] at 48 kHz."""
    pictures = [numbered(n) for n in range(pictures)] if isinstance(pictures, int) else list(pictures)
    frames = [p if isinstance(p, av.VideoFrame) else av.VideoFrame.from_ndarray(p, "rgb24") for p in pictures]
    presets = {
        "libx264": {"x264-params": "keyint=25:scenecut=0:bframes=3:b-adapt=0"},
        "libx265": {"x265-params": "keyint=25:log-level=none:pools=none", "preset": "ultrafast"},
        "libvpx-vp9": {"g": "25", "deadline": "realtime"},
    }
    options = {"threads": "1"} | presets.get(codec, {"g": "25", "bf": "2"}) | (options or {})
    with av.open(path, "w", container_options=muxing or {}) as container:
        stream = container.add_stream(codec, Fraction(rate), options)
        stream.width, stream.height = frames[0].width, frames[0].height
        prepare(stream)
        packets = []
        if sound is not None:
            audio = container.add_stream("aac", 48_000, {"aac_coder": "fast"}, layout=layout)
            samples = av.AudioFrame.from_ndarray(np.atleast_2d(sound).astype(np.float32), "fltp", layout)
            samples.sample_rate, samples.time_base = 48_000, Fraction(1, 48_000)
            samples.pts = round(sound_start * 48_000)
            packets += audio.encode(samples) + audio.encode(None)
        for frame, timestamp in zip(frames, pts or range(len(frames)), strict=True):
            frame.pts, frame.time_base = timestamp, 1 / Fraction(rate)
            packets += stream.encode(frame)
        packets += stream.encode(None)
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


def noise(count, seed=0):
    """Pictures that fill a file with frame data rather than headers."""
    return list(np.random.default_rng(seed).integers(0, 256, (count, HEIGHT, WIDTH, 3), np.uint8))


def beep(seconds, at):
    """Silence but for a tenth of a second of tone."""
    clock = np.arange(round(seconds * 48_000)) / 48_000
    return 0.5 * np.sin(2 * np.pi * 440 * clock) * ((clock >= at) & (clock < at + 0.1))


def damage(path, which):
    """Overwrite the picture packets at these places in the file's order."""
    with av.open(path) as container:
        places = [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]
    data = bytearray(path.read_bytes())
    for position, size in (places[index] for index in which):
        data[position : position + size] = b"\xff" * size
    path.write_bytes(data)
    return path


def times_at_rate(video, rate):
    """`rate` times a second, up to but without the video's end."""
    return np.arange(np.ceil(video.seconds * rate - 1e-6)) / rate


def standing(frames):
    """The pose file of someone who stands, and drifts to the right."""
    heights = [0.28, *np.repeat([0.27, 0.28, 0.35, 0.44, 0.53, 0.55, 0.69, 0.82], 2)]
    widths = [0, *np.outer([0.01, 0.02, 0.04, 0.06, 0.07, 0.02, 0.03, 0.03], [1, -1]).ravel()]
    pose = np.stack([np.add(widths, 0.6), heights, np.full(17, 0.9)], axis=1)
    return pose + np.linspace(0, 0.1, frames)[:, None, None] * (1, 0, 0)


def edited(path, pieces):
    """Give a MOV of 25 frames a second an edit list that plays these (first frame, count) pieces."""
    data = bytearray(path.read_bytes())
    place = data.rindex(b"elst")
    [delay] = struct.unpack_from(">i", data, place + 16)
    entries = b"".join(
        struct.pack(">iii", 40 * count, delay + 512 * first, 1 << 16) for first, count in pieces
    )
    data[place + 8 : place + 24] = struct.pack(">i", len(pieces)) + entries
    for box in (b"elst", b"edts", b"trak", b"moov"):
        start = data.rindex(box, 0, place + 4) - 4
        struct.pack_into(">i", data, start, struct.unpack_from(">i", data, start)[0] + len(entries) - 12)
    path.write_bytes(data)
    return path
