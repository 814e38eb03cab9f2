"""Takes a routine's features as the user computed them."""

import numpy as np

from sidespin_models.interface import Features, Json, Recording
from sidespin_models.media.arrays import open_array
from sidespin_models.media.unreadable import Unreadable


def precomputed_features(recording: Recording, cut: Json) -> Features:
    """float32 `video` [clips, dim] or [clips, tokens, dim], and `audio` [clips, dim] if it lies beside it."""
    if cut.get("start") or cut.get("end") is not None:
        raise Unreadable(
            recording.name,
            "Precomputed features have no clock, so start and end cannot be applied. "
            "Give one .npy per routine, and leave those columns empty.",
        )
    video = open_array(recording.path, recording.name)
    if video.ndim not in (2, 3):
        raise Unreadable(
            recording.name,
            f"The array's shape is {video.shape}. Save it as [clips, dim] or [clips, tokens, dim].",
        )
    arrays = {"video": video}
    if path := recording.sidecars.get("audio"):
        name = f"{recording.name[: -len('.npy')]}.audio.npy"
        audio = arrays["audio"] = open_array(path, name)
        if audio.ndim != 2 or len(audio) != len(video):
            raise Unreadable(
                name, f"The array's shape is {audio.shape}. Save it as [{len(video)}, dim], one row per clip."
            )
    return {role: np.array(array, np.float32, order="C") for role, array in arrays.items()}
