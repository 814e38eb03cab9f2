"""An epoch of each stroke network, beside a plain eager loop over the same architecture and files."""

import copy
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import timm
import torch
from safetensors.numpy import save_file
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset, default_collate
from torchvision.transforms import v2

from benchmarks.speed.strokes_weights import random_resnet, random_videomae
from benchmarks.speed.timing import EPOCHS, SpeedComparison, time_epochs, time_ways
from sidespin_models.encoders.weights import weights_folder
from sidespin_models.interface import Features
from sidespin_models.strokes.features.augmentation import ClipBatch, mirrored, to_device
from sidespin_models.strokes.networks import members
from sidespin_models.strokes.networks.base import Backbone, StrokeNetwork
from sidespin_models.strokes.networks.multi_task import AdaptedMultiTask
from sidespin_models.strokes.networks.super_image import AdaptedSuperImage, SuperImage
from sidespin_models.strokes.networks.three_classifiers import TemporalHeads
from sidespin_models.strokes.settings import PROFILES, StrokeFeatures, StrokesRecipe
from sidespin_models.strokes.taxonomy import PARTS, STROKES, Taxonomy
from sidespin_models.strokes.training.train import network_objective
from sidespin_models.training.dataset import FeatureDataset, load_features
from sidespin_models.training.gradients import SampleRng
from sidespin_models.training.settings import TrainerSettings
from sidespin_models.training.trainer import train

_STEM_LAYERS = 4
TITLES = {
    "super_image": "01 super image",
    "multi_task": "02 multi-task",
    "three_classifiers": "05 classifiers",
}


class PlainClips(Dataset[tuple[ClipBatch, int]]):
    """Reads and augments one clip at a time on the CPU, with torchvision."""

    def __init__(self, paths: Sequence[Path], network: StrokeNetwork, rand_augment: bool) -> None:
        self.paths, self.frames = paths, network.frames
        self.network = copy.deepcopy(network).cpu()
        jitter = v2.ColorJitter(0.3, 0.3, 0.3, 0.05)
        self.transform = v2.Compose([jitter, v2.RandAugment()]) if rand_augment else jitter
        # The adapted designs leave the colours alone, so their stock loops must not pay for that either.
        if isinstance(network, AdaptedSuperImage):
            self.transform = v2.RandomAffine(5, (0.075, 0.075), shear=3)
        elif isinstance(network, AdaptedMultiTask):
            self.transform = v2.Identity()

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[ClipBatch, int]:
        phase, mirror = torch.rand(2).tolist()
        clip = {}
        for name, values in self.network.inputs(load_features(self.paths[index])).items():
            values = values[((torch.arange(self.frames) + phase) * len(values) / self.frames - 1e-3).long()]
            clip[name] = mirrored(name, values[None])[0] if mirror < 0.5 else values
        if isinstance(self.network, AdaptedSuperImage):
            clip = {"body": self.network.tiles(default_collate([clip]))[0].byte()}
        for name, values in clip.items():
            if values.dtype == torch.uint8:
                clip[name] = self.transform(values.movedim(-1, 1)).movedim(1, -1)
        return clip, index % len(STROKES)


class PlainHeads(StrokeNetwork):
    """The `cpu` profile's run 05, written as three networks that are called in turn."""

    def __init__(self, joined: TemporalHeads) -> None:
        super().__init__(Taxonomy(), frames := joined.frames)
        self._inputs = joined.inputs
        encoded_width, width = joined.projections.in_features, joined.projections.out_features // len(PARTS)
        self.projections = nn.ModuleList(nn.Linear(encoded_width, width) for _ in PARTS)
        self.positions = nn.ParameterList(torch.zeros(frames, width) for _ in PARTS)
        self.convolutions = nn.ModuleList(nn.Conv1d(width, width, 3, padding=1) for _ in PARTS)
        self.heads = nn.ModuleList(nn.Linear(2 * width, values) for values in self.decoder.sizes)

    def inputs(self, features: Features) -> ClipBatch:
        return self._inputs(features)

    def forward(self, batch: ClipBatch, rng: SampleRng | None) -> list[Tensor]:
        frames, logits = functional.dropout1d(batch["appearance"][:, :, 0].mT, 0.3).mT, []
        for part, head in enumerate(self.heads):
            hidden = functional.gelu(self.projections[part](frames) + self.positions[part]).mT
            hidden = functional.gelu(hidden + self.convolutions[part](hidden))
            logits.append(head(torch.cat([hidden.mean(dim=2), hidden.amax(dim=2)], dim=1)))
        return logits


def plain_network(network: StrokeNetwork, backbone: Backbone | None) -> StrokeNetwork:
    """The same architecture, without the folded batch norms and the joined layers."""
    if isinstance(network, TemporalHeads):
        return PlainHeads(network)
    network = copy.deepcopy(network)
    if isinstance(network, SuperImage) and backbone and network.settings.frozen_stages:
        layers = list(timm.create_model(f"local-dir:{backbone.folder}", pretrained=True).children())
        network.trunk = nn.Sequential(*layers[: _STEM_LAYERS + network.settings.stages])
        network.trunk[: _STEM_LAYERS + network.settings.frozen_stages].requires_grad_(False)
    return network


def comparisons(device: torch.device) -> Iterator[SpeedComparison]:
    gpu = device.type == "cuda"
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(torch.get_num_threads()) as readers:
        folder = Path(scratch)
        recipe = random_recipe(folder) if gpu else StrokesRecipe.model_validate(PROFILES["cpu"])
        paths = [folder / f"clip-{number}" for number in range(256 if gpu else 128)]
        for number, path in enumerate(paths):
            save_file(random_clip(recipe.features, 768 if gpu else 384, number), path)
        config = members.MemberConfig(
            labels=STROKES, shapes={k: v.shape for k, v in load_features(paths[0]).items()}
        )

        for name in members.NETWORKS:
            weights = members.pretrained(name, recipe)
            backbone = Backbone(weights_folder(weights), with_weights=True) if weights else None
            network = members.build_network(name, recipe, config, backbone)
            settings = getattr(recipe.model, name).training.model_copy(update={"epochs": EPOCHS})
            yield _compare(name, network, backbone, paths, settings, device, readers)


def _compare(
    name: str,
    network: StrokeNetwork,
    backbone: Backbone | None,
    paths: Sequence[Path],
    settings: TrainerSettings,
    device: torch.device,
    readers: ThreadPoolExecutor,
) -> SpeedComparison:
    gpu = device.type == "cuda"
    # In fp32, three VideoMAEs are too slow for a whole epoch.
    few = paths[: 4 * settings.batch] if gpu and name == "three_classifiers" else paths
    ways = {}
    for way, some in {"plain": few, "best stock": paths}.items() if gpu else [("plain", paths)]:
        clips = PlainClips(some, network, rand_augment=name != "multi_task")
        ways[way] = _plain(plain_network(network, backbone), clips, settings, device, tuned=way != "plain")
    timings = time_ways(ways, device, repeats=2)

    labels = torch.arange(len(paths)) % len(STROKES)
    inputs = FeatureDataset(paths, network.inputs)
    objective = network_objective(name, network.to(device), inputs, labels, device, readers)
    timings["sidespin"] = time_epochs(lambda context: train(network, objective, settings, context, 0), device)
    work = f"Training epoch, run {TITLES[name]}"
    return SpeedComparison(work, len(paths), "clips", timings, {"plain": len(few) / len(paths)})


def _plain(
    network: StrokeNetwork, clips: PlainClips, settings: TrainerSettings, device: torch.device, tuned: bool
) -> Callable[[], object]:
    """`tuned` adds what stock PyTorch offers: bf16, compilation and the fused optimizer."""
    network.train()
    for part in network.compiled_parts() if tuned else []:
        part.compile()
    network.to(device)
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, settings.rate, fused=tuned)
    workers = (os.cpu_count() or 0) if device.type == "cuda" else 0
    loader = DataLoader(
        clips,
        settings.batch,
        shuffle=True,
        num_workers=workers,
        persistent_workers=workers > 0,
        pin_memory=tuned,
    )

    def epoch() -> None:
        for batch, labels in loader:
            optimizer.zero_grad()
            with torch.autocast(device.type, torch.bfloat16, enabled=tuned):
                logits = network(to_device(batch, device), SampleRng(range(len(labels))))
            network.loss([each.float() for each in logits], labels.to(device)).mean().backward()
            torch.nn.utils.clip_grad_norm_(trained, settings.clip_norm or torch.inf)
            optimizer.step()

    return epoch


def random_recipe(folder: Path, epochs: int = EPOCHS) -> StrokesRecipe:
    """The `cuda` profile with random backbones."""
    recipe = StrokesRecipe().model_dump()
    recipe["model"]["super_image"]["backbone"] = random_resnet(folder / "resnet")
    recipe["model"]["three_classifiers"]["backbone"] = random_videomae(folder / "videomae")
    for name in members.NETWORKS:
        recipe["model"][name]["training"]["epochs"] = epochs
    return StrokesRecipe.model_validate(recipe)


def random_clip(settings: StrokeFeatures, width: int, seed: int) -> Features:
    random = np.random.default_rng(seed)
    frames, body, hand = settings.frames, settings.body_size, settings.hand_size
    return {
        "body": random.integers(256, size=(frames, body, body, 3), dtype=np.uint8),
        "hands": random.integers(256, size=(frames, hand, 2 * hand, 3), dtype=np.uint8),
        "pose": random.random((frames, 17, 2), np.float32),
        "appearance": random.normal(size=(settings.encoder_frames, 2, 2, width)).astype(np.float16),
        "arms": random.normal(size=(settings.encoder_frames, 2, 3, width)).astype(np.float16),
    }
