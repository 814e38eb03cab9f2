"""CPU time and peak memory of a measured skating fit on 1,000 routines like Fis-V's, and on 10,000.

Run with `python -m benchmarks.speed.training_memory`. The Mixer trains for one epoch, so that the ridge's two
solutions are most of the work. Routines differ by their features, so the larger set takes 2.8 GB of disk.
"""

import datetime
import multiprocessing
import resource
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from safetensors.numpy import save_file

from sidespin.compute.resources import Placement
from sidespin_models.interface import Example, TrainingData
from sidespin_models.skating import family
from sidespin_models.skating.sample import RoutineDetails, RoutineScores
from sidespin_models.skating.settings import PROFILES, SkatingRecipe
from sidespin_models.training.context import TrainContext

SIZES = (1_000, 10_000)
STEPS, WIDTH, COMPETITION = 135, 1024, 25


def write_routines(folder: Path) -> list[Example]:
    random, examples = np.random.default_rng(0), []
    pool = random.standard_normal((100 * STEPS, WIDTH)).astype(np.float16)
    for number in range(max(SIZES)):
        save_file({"video": pool[random.integers(len(pool), size=STEPS)]}, path := folder / str(number))
        tes, pcs = random.uniform(20, 40, 2)
        date = datetime.date(2015, 1, 1) + datetime.timedelta(weeks=number // COMPETITION)
        examples.append(Example(path, RoutineScores(tes=tes, pcs=pcs), RoutineDetails(), str(date), date))
    return examples


def fit(examples: list[Example], folder: Path) -> tuple[float, float, float]:
    """CPU seconds for the Mixer with its teacher and for the assembly, and the peak in megabytes."""
    model = PROFILES["cpu"]["model"]
    recipe = SkatingRecipe.model_validate({"model": model | {"training": model["training"] | {"epochs": 1}}})
    validation = len(examples) // 10
    data = TrainingData(examples[:-validation], examples[-validation:])
    device = Placement(concurrency=1, cpus=1, gpus=0).prepare_worker()
    [member] = family.members(recipe, data)
    torch.optim.AdamW([torch.zeros(1)])  # Its first use imports much of PyTorch.
    start = time.process_time()
    family.train(member, recipe, data, TrainContext(device), folder / member)
    trained = time.process_time()
    family.assemble({member: folder / member}, recipe, data, device, folder)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    return trained - start, time.process_time() - trained, peak


def main() -> None:
    with TemporaryDirectory() as scratch:
        examples = write_routines(Path(scratch))
        for size in SIZES:
            with multiprocessing.get_context("spawn").Pool(1) as fresh:
                mixer, assembly, peak = fresh.apply(fit, [examples[:size], Path(scratch, f"fit-{size}")])
            print(
                f"{size:,} routines: {mixer:.1f} s to train and {assembly:.1f} s to assemble, {peak:,.0f} MB"
            )


if __name__ == "__main__":
    main()
