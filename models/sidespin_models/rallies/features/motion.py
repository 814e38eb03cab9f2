"""What moves about each player, and where between them something small and bright flies."""

import numpy as np
from PIL import Image
from scipy.ndimage import uniform_filter

GRID, BALL_BINS = 6, 12

_HEIGHT = 360
"""Larger pictures are brought to this height, so that a ball has one size at any resolution."""
_CELL, _BLOCK = 6, 6
_NOISE, _CLEAR_CHANGE = 5, 40
"""In grey levels. Changes count fully from the second on, so that a shirt's colour matters little."""
_WINDOW_SIDE, _WINDOW_MIDDLE = 1.4, 0.4
"""In the player's heights, the second from the top of the head."""
_FOLLOWING = 0.3
_HALVES = np.array([[0.0, 0.15, 0.5, 0.85], [0.5, 0.15, 1.0, 0.85]])


class MotionMeter:
    """Takes a video's pictures in order. Until a player has been seen, half of the picture stands in."""

    def __init__(self, step_seconds: float) -> None:
        self._step_seconds = step_seconds
        self._boxes, self._found = _HALVES.copy(), np.zeros(2, bool)
        self._earlier: list[np.ndarray] = []
        self._shown_at = -np.inf
        self._measured: dict[str, np.ndarray] = {}

    def __call__(self, picture: np.ndarray, shown_at: float, boxes: np.ndarray) -> dict[str, np.ndarray]:
        """`boxes` are `[2, 4]`, as fractions of the picture, and zero for a player who is not seen."""
        if shown_at == self._shown_at:  # A video with few frames shows one for several steps.
            return self._measured
        pace, self._shown_at = self._step_seconds / (shown_at - self._shown_at), shown_at
        grey = _grey(picture)
        first, last = self._earlier or (grey, grey)
        self._earlier = [last, grey]
        windows = self._follow(boxes, *grey.shape)
        difference = np.maximum(grey, last) - np.minimum(grey, last)
        change = Image.fromarray(difference.clip(np.uint8(_NOISE), np.uint8(_NOISE + _CLEAR_CHANGE)) - _NOISE)
        # A flying ball is brighter than what was there before it, and than what is there after it.
        flash = last - np.minimum(last, np.maximum(first, grey))
        pictures = change, Image.fromarray(last), Image.fromarray(grey)
        motion = np.stack([_motion(*(_crop(each, window) for each in pictures)) for window in windows])
        self._measured = {"motion": pace * motion, "ball": _ball(flash, change, windows)}
        return self._measured

    def _follow(self, boxes: np.ndarray, height: int, width: int) -> np.ndarray:
        """A square about each player, `[2, 3]`: its middle and side in pixels. It ignores a box's jitter."""
        seen = boxes.any(axis=1)
        rate = np.where(self._found, _FOLLOWING, 1.0) * seen
        self._boxes += rate[:, None] * (boxes - self._boxes)
        self._found |= seen
        left, top, right, bottom = (self._boxes * (width, height, width, height)).T
        tall = (bottom - top).clip(8, 2 * height)
        return np.stack([(left + right) / 2, top + _WINDOW_MIDDLE * tall, _WINDOW_SIDE * tall], axis=1)


def _grey(picture: np.ndarray) -> np.ndarray:
    """uint8, with sides of whole blocks."""
    scale = min(1, _HEIGHT / min(picture.shape[:2]))
    height, width = (max(1, round(side * scale / _BLOCK)) * _BLOCK for side in picture.shape[:2])
    return np.asarray(
        Image.fromarray(picture).convert("L").resize((width, height), Image.Resampling.BILINEAR)
    )


def _crop(picture: Image.Image, window: np.ndarray) -> np.ndarray:
    x, y, side = window.tolist()
    square = picture.crop(
        (round(x - side / 2), round(y - side / 2), round(x + side / 2), round(y + side / 2))
    )
    return np.asarray(square.resize((GRID * _CELL, GRID * _CELL), Image.Resampling.BOX), np.float32)


def _motion(change: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """`[3, grid, grid]`: how much of each cell changed, and its flow across and down (Lucas and Kanade)."""
    dy, dx = np.gradient((before + after) / 2)
    dt = after - before
    products = np.stack([change / _CLEAR_CHANGE, dx * dx, dx * dy, dy * dy, dx * dt, dy * dt])
    changed, xx, xy, yy, xt, yt = products.reshape(-1, GRID, _CELL, GRID, _CELL).mean(axis=(2, 4))
    xx, yy = xx + _NOISE**2, yy + _NOISE**2
    determinant = xx * yy - xy * xy
    return np.stack([changed, (xy * yt - yy * xt) / determinant, (xy * xt - xx * yt) / determinant])


def _ball(flash: np.ndarray, change: Image.Image, windows: np.ndarray) -> np.ndarray:
    """`[bins]`: the clearest lone flash in each stretch of the way from the first player to the second."""
    by_rows = flash.reshape(-1, _BLOCK, flash.shape[1]).max(axis=1)
    flash = np.maximum.reduce([by_rows[:, column::_BLOCK] for column in range(_BLOCK)]) / _CLEAR_CHANGE
    crowded = uniform_filter(np.asarray(change.reduce(_BLOCK), np.float32) / _CLEAR_CHANGE, 5)
    clarity = flash.clip(0, 2) * np.exp(-crowded / 0.04)
    rows, columns = np.nonzero(clarity > 0.1)
    way = windows[1, :2] - windows[0, :2]
    length = max(float(np.hypot(*way)), 1.0)
    offsets = (np.stack([columns, rows], axis=1) + 0.5) * _BLOCK - windows[0, :2]
    along, aside = offsets @ way / length**2, offsets @ (way[1], -way[0]) / length
    near = (along >= 0) & (along < 1) & (np.abs(aside) < windows[:, 2].mean() / 2)
    bins = np.zeros(BALL_BINS, np.float32)
    np.maximum.at(bins, (along[near] * BALL_BINS).astype(int), clarity[rows[near], columns[near]])
    return bins
