"""Peak memory of extracting a 40-minute video against a 4-minute one, with the `cpu` profile.

Run with `python -m benchmarks.speed.skating_memory`. It loops a small rendered routine, since memory that
grows with a video's length shows most clearly beside the least decoder memory.
"""

import multiprocessing
import resource
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.speed.skating_footage import looped
from sidespin_models.interface import Extracted, Recording
from sidespin_models.skating.features.extraction import SkatingExtractor
from sidespin_models.skating.sample import RoutineCut
from sidespin_models.skating.settings import CPU_FEATURES, SkatingFeatures
from sidespin_models.skating.synthetic import render


def peak_megabytes(path: Path) -> float:
    extractor = SkatingExtractor(SkatingFeatures(**CPU_FEATURES), torch.device("cpu"))
    [result] = extractor.extract([Recording(path, path.name, {}, {"whole": RoutineCut()})])
    assert isinstance(result, Extracted)
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def main() -> None:
    peaks = {}
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        render(folder, 1)
        source = min(folder.glob("*.mp4"))
        for minutes in (4, 40):
            video = looped(source, minutes * 60, folder / "whole.mp4")
            with multiprocessing.get_context("spawn").Pool(1) as fresh:
                peaks[minutes] = fresh.apply(peak_megabytes, [video])
            print(f"{minutes} minutes: {peaks[minutes]:.0f} MB")
    print(f"ratio: {peaks[40] / peaks[4]:.2f} (target: at most 1.2)")


if __name__ == "__main__":
    main()
