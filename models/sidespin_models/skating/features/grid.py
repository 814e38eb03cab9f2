"""Where a routine's runs and clips lie in time.

The paper cuts 5 s clips, 2 s apart, into 15 runs of 8 frames. Here all runs lie on one grid and each clip
takes the 15 nearest, so that overlapping clips share them: 6.25 runs per clip in place of 15.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

FRAME_RATE = 25
RUN_FRAMES = 8
RUNS_PER_CLIP = 15
CLIP_FRAMES = 125
CLIP_STRIDE = 50
CLIP_SECONDS = CLIP_FRAMES / FRAME_RATE


@dataclass(frozen=True)
class ClipGrid:
    frames: int
    """The routine's length at 25 frames a second."""
    clips: np.ndarray
    """int32 [clips, 15]: each clip's runs. A routine shorter than a clip repeats its last."""
    starts: np.ndarray
    """[clips]: seconds from the routine's start. The last clip is moved back to end with the routine."""

    @classmethod
    def covering(cls, seconds: float) -> Self:
        frames = max(1, math.ceil(seconds * FRAME_RATE - 1e-6))
        latest = max(0, frames - CLIP_FRAMES)
        starts = np.append(np.arange(0, latest, CLIP_STRIDE), latest)
        margin = (CLIP_FRAMES - RUNS_PER_CLIP * RUN_FRAMES) / 2
        first_runs = np.round((starts + margin) / RUN_FRAMES)
        clips = np.minimum(first_runs[:, None] + np.arange(RUNS_PER_CLIP), (frames - 1) // RUN_FRAMES)
        return cls(frames, clips.astype(np.int32), starts / FRAME_RATE)

    def frame_times(self, frames_per_run: int) -> np.ndarray:
        """[runs, frames_per_run]: seconds from the routine's start, spread evenly within each run."""
        step = RUN_FRAMES // frames_per_run
        frames = np.arange(step // 2, (self.clips.max() + 1) * RUN_FRAMES, step)
        return np.minimum(frames, self.frames - 1).reshape(-1, frames_per_run) / FRAME_RATE
