"""Peak memory of each of the `cuda` profile's trainings, on a GPU that is held to what a 16 GB card has.

Run with `python -m benchmarks.speed.gpu_memory [MEMBER...]`. Each member trains for two epochs at full size
in a process of its own, with random weights and features, validating and saving a checkpoint after each.
"""

import datetime
import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from safetensors.numpy import save_file

from benchmarks.speed.skating_training import random_routine
from benchmarks.speed.strokes_training import random_clip, random_recipe
from sidespin_models.gpu.checks import recorded, summarise
from sidespin_models.interface import Example, TrainingData
from sidespin_models.skating import family as skating
from sidespin_models.skating.sample import RoutineDetails, RoutineScores
from sidespin_models.skating.settings import SkatingRecipe
from sidespin_models.strokes import family as strokes
from sidespin_models.strokes.networks.members import NETWORKS
from sidespin_models.strokes.sample import StrokeDetails, StrokeTargets
from sidespin_models.strokes.taxonomy import STROKES
from sidespin_models.training.context import TrainContext

MIXER = "mixer-1"
# Of a card's 16 GB, which are 14.9 GiB, the driver and CUDA's own code take the rest.
ROOM = 14 * 2**30
EPOCHS = 2


def train_mixer(folder: Path, context: TrainContext) -> None:
    """On routines of 170 to 330 s."""
    random, examples = np.random.default_rng(0), []
    for number, clips in enumerate(random.integers(84, 164, 112)):
        save_file(random_routine(clips, 768, 768, random), path := folder / str(number))
        scores = RoutineScores(tes=random.uniform(20, 40), pcs=random.uniform(20, 40))
        examples.append(Example(path, scores, RoutineDetails(), "cup", datetime.date.min))
    recipe = SkatingRecipe.model_validate({"model": {"training": {"epochs": EPOCHS}}})
    skating.train(MIXER, recipe, TrainingData(examples[16:], examples[:16]), context, folder / "out")


def train_strokes(member: str, folder: Path, context: TrainContext) -> None:
    """On more clips than are kept in memory."""
    recipe, examples = random_recipe(folder, EPOCHS), []
    for number in range(176):
        save_file(random_clip(recipe.features, 768, number), path := folder / str(number))
        targets = StrokeTargets(label=STROKES[number % len(STROKES)])
        examples.append(Example(path, targets, StrokeDetails(), "cup", datetime.date.min))
    strokes.train(member, recipe, TrainingData(examples[16:], examples[:16]), context, folder / "out")


def peaks(member: str) -> str:
    device = torch.device("cuda", 0)
    torch.cuda.set_per_process_memory_fraction(min(1.0, ROOM / torch.cuda.mem_get_info(device)[1]), device)
    context = TrainContext(device, checkpoint_seconds=0)
    with TemporaryDirectory() as scratch:
        if member == MIXER:
            train_mixer(Path(scratch), context)
        else:
            train_strokes(member, Path(scratch), context)
    gpu = torch.cuda.max_memory_reserved(device) / 2**30
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return f"| {member} | {gpu:.1f} | {host:.1f} | {'; '.join(summarise(recorded()))} |"


def main() -> None:
    print("| Member | GPU, GiB | Host, GiB | Fast paths |\n|---|---|---|---|")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        for row in fresh.map(peaks, sys.argv[1:] or [MIXER, *NETWORKS]):
            print(row, flush=True)


if __name__ == "__main__":
    main()
