"""Skating-Mixer's training, beside a plain loop over the same network, eager and compiled."""

import copy
import datetime
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from benchmarks.speed.timing import EPOCHS, SpeedComparison, time_epochs, time_ways
from sidespin_models.interface import Example, Features
from sidespin_models.skating.features.dataset import COMPONENTS, TOTALS, RoutineDataset
from sidespin_models.skating.features.extraction import RUNS_PER_CLIP
from sidespin_models.skating.networks.mixer import MemoryUnit, Scan
from sidespin_models.skating.networks.standardised import StandardisedMixer
from sidespin_models.skating.sample import RoutineDetails, RoutineScores
from sidespin_models.skating.settings import PROFILES, SkatingModel
from sidespin_models.skating.training.scan import graphed_scans
from sidespin_models.skating.training.train import (
    CropLoader,
    Crops,
    crop_losses,
    mixer_objective,
    prepare,
    without_onednn,
)
from sidespin_models.training.context import TrainContext
from sidespin_models.training.gradients import SampleRng
from sidespin_models.training.trainer import train


class PlainLoop(nn.Module):
    """The unit called clip by clip on a padded batch, one direction after the other."""

    def __init__(self, unit: MemoryUnit, tuned: bool) -> None:
        super().__init__()
        self.unit, self.tuned = unit, tuned
        self.call = torch.compile(unit.forward, dynamic=False) if tuned else unit.forward

    def forward(self, audio: Tensor, video: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """From `[clips, batch, tokens, width]` to CLS `[batch, clips, width]` and memory `[batch, width]`."""
        sounds, pictures, all_cls, memories = audio.unbind(), video.unbind(), [], []
        for backward in (False, True):
            memory, cls = self.unit.first_memory.repeat(audio.shape[1], 1, 1), {}
            for clip in sorted(range(len(video)), reverse=backward):
                with torch.autocast(
                    audio.device.type, torch.bfloat16, self.tuned and audio.is_cuda, cache_enabled=False
                ):
                    new_memory, cls[clip] = self.call(memory, sounds[clip], pictures[clip], backward)
                memory = new_memory.where(present[clip, :, None, None], memory)
            all_cls.append(torch.cat([cls[clip] for clip in sorted(cls)], 1))
            memories.append(memory[:, 0])
        return torch.stack(all_cls).mean(0), torch.stack(memories).mean(0)


class PlainScan:
    """`tuned` adds what stock PyTorch offers for one shape: compile, and on a GPU bfloat16 and a graph."""

    def __init__(self, unit: MemoryUnit, tuned: bool = False) -> None:
        self.loop, self.to_capture = PlainLoop(unit, tuned), tuned and unit.cls.is_cuda

    def __call__(
        self, audio: Tensor, runs: Tensor, clips: Tensor, lengths: Sequence[int]
    ) -> tuple[Tensor, Tensor]:
        inputs = [pad_sequence(list(tokens.split(list(lengths)))) for tokens in (audio[:, None], runs[clips])]
        present = (torch.arange(max(lengths))[:, None] < torch.tensor(lengths)).to(runs.device)
        if self.to_capture:
            samples = (*(tokens.detach().clone().requires_grad_() for tokens in inputs), present)
            torch.cuda.make_graphed_callables(self.loop, samples)
            self.to_capture = False
        cls, memory = self.loop(*inputs, present)
        return cls[present.T], memory


def comparisons(device: torch.device) -> Iterator[SpeedComparison]:
    random = np.random.default_rng(0)
    settings = SkatingModel(**PROFILES[device.type].get("model", {}))
    if device.type == "cuda":
        yield _step([random_routine(120, 768, 768, random) for _ in range(16)], settings, device)
        routines = [random_routine(clips, 768, 768, random) for clips in random.integers(70, 121, 96)]
        yield _epoch("mixed lengths", routines, settings, device)
        return

    vectors = random.choice([133, 135, 137, 161], 160, p=[0.3, 0.35, 0.25, 0.1])
    routines = [{"video": random.standard_normal((count, 1024), np.float32)} for count in vectors]
    yield _epoch("features like Fis-V's", routines, settings, device)
    paper = settings.model_copy(
        update={
            "mixer": settings.mixer.model_copy(update={"movement": False}),
            "training": settings.training.model_copy(update={"crop": 1, "distillation": 0}),
        }
    )
    yield _epoch("the same in the paper's form", routines, paper, device)
    routines = [random_routine(clips, 512, 384, random) for clips in random.choice([82, 85, 118, 122], 64)]
    yield _epoch("short and free programmes from video", routines, settings, device)


def random_routine(clips: int, video_width: int, audio_width: int, random: np.random.Generator) -> Features:
    indices = (6.25 * np.arange(clips)).round()[:, None] + np.arange(RUNS_PER_CLIP)
    return {
        "runs": random.standard_normal((int(indices.max()) + 1, video_width)).astype(np.float16),
        "clips": indices.astype(np.int32),
        "starts": 2 * np.arange(clips, dtype=np.float32),
        "audio": random.standard_normal((clips, audio_width)).astype(np.float16),
    }


def _prepared(routines: Sequence[Features], settings: SkatingModel) -> tuple[StandardisedMixer, CropLoader]:
    """The dataset keeps this few routines in memory, so their files can go."""
    with tempfile.TemporaryDirectory() as folder:
        examples = []
        for number, features in enumerate(routines):
            save_file(features, path := Path(folder, str(number)))
            scores = dict.fromkeys(TOTALS + COMPONENTS[:5], number % 10)
            examples.append(
                Example(
                    path, RoutineScores(**scores), RoutineDetails(), "synthetic", datetime.date(2024, 1, 1)
                )
            )
        dataset = RoutineDataset(examples, settings)
    return prepare(dataset, settings, seed=0)[:2]


def _stepper(
    mixer: StandardisedMixer, scan_of: Callable[[MemoryUnit], Scan], settings: SkatingModel, fused: bool
) -> Callable[[Crops], None]:
    mixer = copy.deepcopy(mixer)
    scan, optimizer = scan_of(mixer.network.unit), torch.optim.AdamW(mixer.parameters(), 1e-4, fused=fused)

    def step(crops: Crops) -> None:
        optimizer.zero_grad()
        crop_losses(mixer, settings, scan, crops, SampleRng(range(len(crops.scores)))).mean().backward()
        optimizer.step()

    return step


def _step(routines: Sequence[Features], settings: SkatingModel, device: torch.device) -> SpeedComparison:
    mixer, load = _prepared(routines, settings)
    crops = load(range(len(routines)), SampleRng(range(len(routines))))
    mixer, crops = mixer.to(device), crops._replace(batch=crops.batch.to(device))
    steps = {
        "plain": _stepper(mixer, PlainScan, settings, fused=False),
        "best stock": _stepper(mixer, partial(PlainScan, tuned=True), settings, fused=True),
        "sidespin": _stepper(mixer, lambda unit: next(iter(graphed_scans(unit).values())), settings, True),
    }
    ways = {name: partial(step, crops) for name, step in steps.items()}
    return SpeedComparison(
        "Skating-Mixer step, 16 routines of 120 clips", 1, "steps", time_ways(ways, device, 9)
    )


def _epoch(
    what: str, routines: Sequence[Features], settings: SkatingModel, device: torch.device
) -> SpeedComparison:
    mixer, load = _prepared(routines, settings)
    mixer, training = mixer.to(device), settings.training
    steps = {"plain": _stepper(mixer, PlainScan, settings, fused=False)}
    if device.type == "cpu":  # A stock CUDA graph takes one length only, so `_step` has it.
        steps["best stock"] = _stepper(mixer, partial(PlainScan, tuned=True), settings, fused=True)
    objective = mixer_objective(mixer, load, RoutineDataset([], settings, load.dataset.domain), settings)

    def epoch(step: Callable[[Crops], None]) -> None:
        for rows in torch.randperm(len(routines)).split(training.batch):
            step(load(rows.tolist(), SampleRng(rows.tolist())))

    def ours(context: TrainContext) -> None:
        with without_onednn():
            train(mixer, objective, training, context, seed=0, stop_after=EPOCHS)

    timings = time_ways({name: partial(epoch, step) for name, step in steps.items()}, device, repeats=2)
    timings["sidespin"] = time_epochs(ours, device)
    return SpeedComparison(f"Skating-Mixer epoch, {what}", len(routines), "routines", timings)
