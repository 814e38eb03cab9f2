"""Runs a training on two real processes over gloo."""

import multiprocessing
import shutil

import torch
from safetensors.torch import load_file, save_file
from torch import distributed

from sidespin_models.training.context import TrainContext
from sidespin_models.training.trainer import snapshot


def run_in_subgroup(work, folder, world=2):
    """The tensors that `work(context)` returns on each of the last two of `world` processes."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "torch._dynamo"])
    processes = [context.Process(target=_worker, args=(work, folder, rank, world)) for rank in range(world)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(240)
        process.kill()
    assert [process.exitcode for process in processes] == [0] * world
    return [load_file(folder / f"{rank}.safetensors") for rank in range(2)]


def _worker(work, folder, rank, world):
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=world)
    pair = [world - 2, world - 1]
    group = distributed.new_group(pair)
    if rank in pair:
        context = TrainContext(torch.device("cpu"), group)
        save_file(snapshot(work(context)), folder / f"{context.rank}.safetensors")
    distributed.barrier()
    distributed.destroy_process_group()


def keeping(saved, folder):
    return lambda path: saved.append(shutil.copy(path, folder / str(len(saved))))
