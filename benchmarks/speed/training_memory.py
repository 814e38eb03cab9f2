"""Peak memory of a skating training as its features grow past the gigabyte that is kept in memory.

Run with `python -m benchmarks.speed.training_memory`. All routines read one file, which saves only disk.
"""

import datetime
import multiprocessing
import resource
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from safetensors.numpy import save_file

from sidespin_models.interface import Example, TrainingData
from sidespin_models.skating import family
from sidespin_models.skating.sample import RoutineDetails, RoutineScores
from sidespin_models.skating.settings import SkatingRecipe
from sidespin_models.training.context import TrainContext

MODEL = {"mixer": {"width": 32, "knots": 8}, "training": {"epochs": 1}}


def peak_megabytes(features: Path, routines: int) -> float:
    recipe, device = SkatingRecipe.model_validate({"model": MODEL}), torch.device("cpu")
    scores = np.random.default_rng(0).uniform(20, 40, routines).tolist()
    examples = [
        Example(features, RoutineScores(tes=x, pcs=x), RoutineDetails(), "cup", datetime.date.min)
        for x in scores
    ]
    data, folder = TrainingData(examples, []), features.parent / str(routines)
    [member] = family.members(recipe, data)
    family.train(member, recipe, data, TrainContext(device), folder / member)
    family.assemble({member: folder / member}, recipe, data, device, folder)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def main() -> None:
    with TemporaryDirectory() as scratch:
        features = Path(scratch, "features")
        save_file({"video": np.random.default_rng(0).standard_normal((60, 15, 2048), np.float32)}, features)
        for routines in (250, 750):
            with multiprocessing.get_context("spawn").Pool(1) as fresh:
                peak = fresh.apply(peak_megabytes, [features, routines])
            print(f"{routines * features.stat().st_size / 1e9:.1f} GB of features: {peak:.0f} MB")


if __name__ == "__main__":
    main()
