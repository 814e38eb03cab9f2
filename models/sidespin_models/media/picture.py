"""Turns a decoded frame into the RGB picture that a player would show."""

from dataclasses import dataclass
from typing import Self

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, Colorspace, ColorTrc, Interpolation, VideoReformatter

_UNSPECIFIED = 2
_HIGH_DYNAMIC_RANGE = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
_SMOOTH = Interpolation.BILINEAR | Interpolation.FULL_CHR_H_INT | Interpolation.ACCURATE_RND


@dataclass(frozen=True)
class Geometry:
    """How the stored picture is shown: stretched to square pixels, then transposed, then mirrored."""

    width: int
    height: int
    """As shown."""
    transposed: bool
    mirrored_axes: tuple[int, ...]
    """0 swaps top and bottom, 1 swaps left and right."""

    @classmethod
    def of(cls, frame: av.VideoFrame, pixel_aspect: float) -> Self:
        matrix = frame.side_data.get("DISPLAYMATRIX")
        # The matrix takes stored (x, y) to shown (a x + c y, b x + d y).
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
        width, height = max(1, round(frame.width * pixel_aspect)), frame.height
        transposed = abs(b) > abs(a)
        directions = (b, c) if transposed else (d, a)
        mirrored = tuple(axis for axis, direction in enumerate(directions) if direction < 0)
        return cls(height, width, True, mirrored) if transposed else cls(width, height, False, mirrored)

    def stored_size(self, short_side: int | None) -> tuple[int, int]:
        """The height and width to scale to before turning, so that the shorter one is `short_side`."""
        shortest = min(self.height, self.width)
        height, width = (side * (short_side or shortest) // shortest for side in (self.height, self.width))
        return (width, height) if self.transposed else (height, width)


def is_high_dynamic_range(frame: av.VideoFrame) -> bool:
    return frame.color_trc in _HIGH_DYNAMIC_RANGE


def assumed_matrix(frame: av.VideoFrame) -> Colorspace | None:
    """The colour matrix that players take for a frame that names none."""
    if frame.colorspace != _UNSPECIFIED:
        return None
    return Colorspace.ITU709 if max(frame.width, frame.height) >= 1280 else Colorspace.ITU601


class PictureConverter:
    """Keeps FFmpeg's scaler from one frame to the next. Use one per thread."""

    def __init__(self, geometry: Geometry, short_side: int | None) -> None:
        self._geometry = geometry
        self._height, self._width = geometry.stored_size(short_side)
        self._scaler = VideoReformatter()
        self._field_filters: dict[tuple[int, int, str], av.filter.Graph] = {}

    def __call__(self, frame: av.VideoFrame) -> np.ndarray:
        """[height, width, 3] uint8."""
        matrix = assumed_matrix(frame)
        tone_map = is_high_dynamic_range(frame)
        picture = self._scaler.reformat(
            self._top_field(frame) if frame.interlaced_frame else frame,
            self._width,
            self._height,
            "rgb24",
            src_colorspace=matrix,
            interpolation=_SMOOTH,
            dst_color_trc=ColorTrc.BT709 if tone_map else None,
            dst_color_primaries=ColorPrimaries.BT709 if tone_map else None,
            threads=1,
        ).to_ndarray()
        if self._geometry.transposed:
            picture = picture.swapaxes(0, 1)
        return np.ascontiguousarray(np.flip(picture, self._geometry.mirrored_axes))

    def _top_field(self, frame: av.VideoFrame) -> av.VideoFrame:
        """The two fields show two moments, and together they comb whatever moves."""
        layout = (frame.width, frame.height, frame.format.name)
        if layout not in self._field_filters:
            graph = self._field_filters[layout] = av.filter.Graph()
            source = graph.add_buffer(
                width=frame.width, height=frame.height, format=frame.format, time_base=frame.time_base
            )
            graph.link_nodes(source, graph.add("field", "top"), graph.add("buffersink")).configure()
        self._field_filters[layout].vpush(frame)
        return self._field_filters[layout].vpull()
