"""A trained skating model: its members, the folder it is kept in, and its predictions."""

import datetime
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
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
from sidespin_models.skating.form import Form
from sidespin_models.skating.intervals import HalfWidths, intervals
from sidespin_models.skating.networks.ridge import Ridge
from sidespin_models.skating.networks.seasons import Seasons
from sidespin_models.skating.networks.standardised import StandardisedMixer
from sidespin_models.skating.prediction import ClipScores, RoutinePrediction
from sidespin_models.skating.sample import RoutineDetails, RoutineScores
from sidespin_models.skating.settings import SkatingModel
from sidespin_models.skating.training.scan import EagerScan
from sidespin_models.training.trainer import snapshot

CONFIG = "model.json"
WEIGHTS = "weights.safetensors"
BATCH = 16
HIGHEST_COMPONENT = 10.0
_DISORDER_PENALTY = 0.5
"""The share of its score that a routine loses when its steps are in random order."""


class SkatingConfig(BaseModel, validate_by_name=True, serialize_by_alias=True):
    format: Literal[1, 2] = 2
    """Release 0.1.0 wrote 1."""
    settings: SkatingModel
    domain: TrainingDomain = Field(alias="experience")
    competitions: list[str] = []
    """Those that the Mixers were trained on."""
    half_widths: list[HalfWidths] = []
    fitted_share: float = 1.0
    """The ridge regression's, where the settings leave it open."""
    form: Form | None = None


class SkatingEnsemble(nn.Module):
    """The Mixers' average, blended with the ridge regression."""

    def __init__(self, config: SkatingConfig) -> None:
        super().__init__()
        self.config, settings = config, config.settings
        self.mixers = [StandardisedMixer(config.domain, settings) for _ in range(settings.mixers)]
        self.members = nn.ModuleList(self.mixers)
        self.ridge = None if settings.ridge.share == 0 else Ridge(config.domain, settings, config.format == 1)
        self.ridge_share = config.fitted_share if settings.ridge.share is None else settings.ridge.share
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
            timelines = self._timelines(routines, [each.day for each in details], self.ridge_share)
            answers += map(self._answer, timelines, routines, details)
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

    def mixer_scores(self, routines: Iterable[tuple[Routine, datetime.date]]) -> Tensor:
        """The Mixers' TES and PCS, without the ridge regression: `[routines, 2]`."""
        scores, remaining = [], iter(routines)
        while batch := list(itertools.islice(remaining, BATCH)):
            own, dates = zip(*batch, strict=True)
            scores += [timeline.sum(0)[: len(TOTALS)].tolist() for timeline in self._timelines(own, dates, 0)]
        return torch.tensor(scores, dtype=torch.float64)

    @torch.no_grad()
    def _timelines(
        self, routines: Sequence[Routine], dates: Sequence[datetime.date | None], ridge_share: float
    ) -> list[Tensor]:
        """`[clips, scores]` each. A part that has no share is not run."""
        parts: list[tuple[float, list[Tensor], Seasons | None]] = []
        if self.ridge and ridge_share > 0:
            parts.append((ridge_share, list(map(self.ridge.timeline, routines)), self.ridge.seasons))
        if ridge_share < 1:
            batch = RoutineBatch.of(routines, self.config.domain.layout.audio_width)
            for mixer in self.mixers:
                own = mixer.timelines(batch, EagerScan(mixer.network.unit))
                parts.append(((1 - ridge_share) / len(self.mixers), own, mixer.seasons))

        scores = len(self.config.domain.scores)
        timelines = [torch.zeros(len(routine.clips), scores, dtype=torch.float64) for routine in routines]
        for share, own, seasons in parts:
            levels = seasons(dates) if seasons else torch.zeros(len(routines))
            for timeline, points, level in zip(timelines, own, levels, strict=True):
                timeline += share * (points.cpu().double() + level / len(points))
        return timelines

    def _answer(self, timeline: Tensor, routine: Routine, details: RoutineDetails) -> RoutinePrediction:
        if not timeline.isfinite().all():
            raise InputError("The features hold values too large to score. Make them again.")
        if self.novelty:
            # Quick change earns points, and nothing changes as quickly as steps in random order.
            timeline = timeline * (1 - _DISORDER_PENALTY * self.novelty.disorder(routine.steps()))
        scores, widths = self._possible(timeline.sum(0).numpy()), self.config.half_widths
        warnings, shown = self.config.domain.warnings(routine, details), dict[str, Any]()
        if form := self.config.form:
            blind = np.array([scores.tes, scores.pcs])
            earlier = form.earlier(details, details.day, blind.sum())
            shown = {"blind_scores": scores, "earlier_marks": len(earlier)}
            if earlier:
                tes, pcs = form.forecast(earlier, details.day, blind)
                components = timeline.sum(0)[len(TOTALS) :].numpy() * pcs / max(scores.pcs, 1)
                scores, widths = self._possible(np.array([tes, pcs, *components])), form.half_widths or widths
            else:
                warnings.append(form.why_blind(details))

        totals = timeline[:, : len(TOTALS)]
        totals = totals + (totals.new_tensor([scores.tes, scores.pcs]) - totals.sum(0)) / len(totals)
        clips = [
            ClipScores(clip=clip, start=routine.starts[clip] if routine.starts else None, tes=tes, pcs=pcs)
            for clip, (tes, pcs) in enumerate(totals.tolist())
        ]
        return RoutinePrediction(
            scores=scores,
            timeline=clips,
            intervals=intervals(widths, scores, details),
            warnings=warnings,
            **shown,
        )

    def _possible(self, scores: np.ndarray) -> RoutineScores:
        """Within what judges can give."""
        names = self.config.domain.scores
        highest = [HIGHEST_COMPONENT if name in COMPONENTS else np.inf for name in names]
        return RoutineScores(**dict(zip(names, scores.clip(0, highest).tolist(), strict=True)))
