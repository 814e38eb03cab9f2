"""A trained skating model: its members, the folder it is kept in, and its predictions."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, Self

import torch
from pydantic import BaseModel, Field, ValidationError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from sidespin_models.errors import InputError
from sidespin_models.input_checks import Concern, check_features
from sidespin_models.interface import Features
from sidespin_models.novelty import NoveltyDetector
from sidespin_models.recipe import STORED
from sidespin_models.skating.features.dataset import COMPONENTS, TOTALS, Routine, RoutineBatch, TrainingDomain
from sidespin_models.skating.intervals import HalfWidths, intervals
from sidespin_models.skating.networks.mixer import StandardisedMixer
from sidespin_models.skating.networks.ridge import Ridge
from sidespin_models.skating.prediction import ClipScores, RoutinePrediction
from sidespin_models.skating.sample import RoutineDetails, RoutineScores
from sidespin_models.skating.settings import SkatingModel
from sidespin_models.skating.training.scan import EagerScan
from sidespin_models.training.trainer import snapshot

CONFIG = "model.json"
WEIGHTS = "weights.safetensors"
BATCH = 16
HIGHEST_COMPONENT = 10.0


class SkatingConfig(BaseModel, validate_by_name=True, serialize_by_alias=True):
    format: Literal[1] = 1
    settings: SkatingModel
    domain: TrainingDomain = Field(alias="experience")
    competitions: list[str] = []
    """Those that the Mixers were trained on."""
    half_widths: list[HalfWidths] = []


class SkatingEnsemble(nn.Module):
    """The Mixers' average, blended with the ridge regression."""

    def __init__(self, config: SkatingConfig) -> None:
        super().__init__()
        self.config, settings = config, config.settings
        self.mixers = [StandardisedMixer(config.domain, settings.mixer) for _ in range(settings.seeds)]
        self.members = nn.ModuleList(self.mixers)
        self.ridge = Ridge(config.domain, settings.ridge) if settings.ridge.share else None
        self.ridge_share = settings.ridge.share
        self.novelty: NoveltyDetector | None = None

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        save_file(snapshot(self.state_dict()), folder / WEIGHTS)
        (folder / CONFIG).write_text(self.config.model_dump_json(indent=2))
        if self.novelty:
            self.novelty.save(folder)

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> Self:
        try:
            ensemble = cls(SkatingConfig.model_validate_json((folder / CONFIG).read_bytes(), context=STORED))
        except ValidationError as error:
            raise InputError(f"{folder / CONFIG} is damaged, or from a newer release of sidespin.") from error
        ensemble.load_state_dict(load_file(folder / WEIGHTS))
        ensemble.novelty = NoveltyDetector.load(folder)
        return ensemble.to(device).eval()

    def predict(self, samples: Iterable[tuple[Features, RoutineDetails]]) -> list[RoutinePrediction]:
        layout, vectors = self.config.domain.layout, self.config.settings.vectors_per_clip
        conformed = (
            (layout.conform(Routine.of(features, vectors)), details) for features, details in samples
        )
        answers: list[RoutinePrediction] = []
        while batch := list(itertools.islice(conformed, BATCH)):
            routines, details = zip(*batch, strict=True)
            answers += map(self._answer, self._timelines(routines), routines, details)
        return answers

    def concerns(self, features: Features) -> list[Concern]:
        routine = self.config.domain.layout.conform(
            Routine.of(features, self.config.settings.vectors_per_clip)
        )
        steps, precomputed = routine.steps(), routine.starts is None
        # Video has been checked on its own frames.
        concerns = (
            self.config.domain.check_length(routine) + check_features(steps.numpy()) if precomputed else []
        )
        if self.novelty and not any(concern.refuses for concern in concerns):
            concerns += self.novelty.concerns(steps, precomputed=precomputed)
        return concerns

    @torch.no_grad()
    def mixer_scores(self, routines: Iterable[Routine]) -> Tensor:
        """The Mixers' TES and PCS, without the ridge regression: `[routines, 2]`."""
        scores, remaining = [], iter(routines)
        while batch := list(itertools.islice(remaining, BATCH)):
            scores += [timeline.sum(0)[: len(TOTALS)] for timeline in self._mixer_timelines(batch)]
        return torch.stack(scores)

    def _mixer_timelines(self, routines: Sequence[Routine]) -> list[Tensor]:
        batch = RoutineBatch.of(routines, self.config.domain.layout.audio_width)
        by_mixer = (mixer.timelines(batch, EagerScan(mixer.network.unit)) for mixer in self.mixers)
        return [torch.stack(each).mean(0).cpu().double() for each in zip(*by_mixer, strict=True)]

    @torch.no_grad()
    def _timelines(self, routines: Sequence[Routine]) -> list[Tensor]:
        timelines = self._mixer_timelines(routines)
        if self.ridge:
            for timeline, routine in zip(timelines, routines, strict=True):
                timeline.lerp_(self.ridge.timeline(routine), self.ridge_share)
        return timelines

    def _answer(self, timeline: Tensor, routine: Routine, details: RoutineDetails) -> RoutinePrediction:
        if not timeline.isfinite().all():
            raise InputError("The features hold values too large to score. Make them again.")
        names, sums = self.config.domain.scores, timeline.sum(0)
        highest = sums.new_tensor([HIGHEST_COMPONENT if name in COMPONENTS else torch.inf for name in names])
        scores = sums.clamp(min=0).minimum(highest)
        timeline = timeline + (scores - sums) / len(timeline)
        clips = [
            ClipScores(clip=clip, start=routine.starts[clip] if routine.starts else None, tes=tes, pcs=pcs)
            for clip, (tes, pcs) in enumerate(timeline[:, : len(TOTALS)].tolist())
        ]
        predicted = RoutineScores(**dict(zip(names, scores.tolist(), strict=True)))
        return RoutinePrediction(
            scores=predicted,
            timeline=clips,
            intervals=intervals(self.config.half_widths, predicted, details),
            warnings=self.config.domain.warnings(routine, details),
        )
