"""Opens a user's `.npy` file without running anything in it or loading it whole."""

from pathlib import Path
from tokenize import TokenError

import numpy as np

from sidespin_models.media.unreadable import Unreadable

_BLOCK = 1 << 22


def is_array(name: str) -> bool:
    return name.lower().endswith(".npy")


def open_array(path: Path, name: str) -> np.ndarray:
    """A read-only, memory-mapped array of real numbers that float32 can hold. Raises Unreadable."""
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, OverflowError, TypeError, SyntaxError, TokenError) as error:
        raise Unreadable(
            name,
            "The file is not a complete .npy array of numbers. "
            "Save one numeric array with numpy.save, and copy it again.",
        ) from error
    if array.dtype.kind not in "fiu":
        raise Unreadable(name, f"The array holds {array.dtype.name}, not real numbers. Save it as float32.")
    if array.size == 0 or array.ndim == 0:
        raise Unreadable(
            name, f"The array has no rows of values: its shape is {array.shape}. Compute it again."
        )
    values = array.ravel(order="K")
    for start in range(0, len(values), _BLOCK):
        if not np.all(np.abs(values[start : start + _BLOCK]) <= np.finfo(np.float32).max):
            raise Unreadable(name, "The array holds NaN or infinite values. Compute it again.")
    return array
