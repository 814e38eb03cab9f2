"""Trained networks, averaged into one model that finds strokes in stored features or in a running video."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from sidespin_models.errors import InputError
from sidespin_models.input_checks import Concern
from sidespin_models.interface import Features, FrameExtractor
from sidespin_models.media.interleaving import interleave
from sidespin_models.media.video import Video
from sidespin_models.rallies.features.extraction import RATE, RallyExtractor, Stretch, span_of
from sidespin_models.rallies.naming import StrokeNamer
from sidespin_models.rallies.networks import peaks, temporal
from sidespin_models.rallies.networks.temporal import INPUTS, TemporalNetwork
from sidespin_models.rallies.prediction import RALLY_PAUSE, FoundStroke, RallyPrediction
from sidespin_models.rallies.sample import RallyCut, RallyDetails, Side
from sidespin_models.rallies.settings import RalliesRecipe

_REACH = temporal.REACH + peaks.REACH
_STORED_STRETCH = 60 * RATE
_SELDOM_SEEN = 0.25
_SIDES: tuple[tuple[Side, Side], ...] = (("left", "right"), ("near", "far"))


class RallyEnsemble:
    def __init__(self, folder: Path, recipe: RalliesRecipe, device: torch.device) -> None:
        self._thresholds, self._device = (recipe.model.threshold, recipe.model.lone_threshold), device
        self._tracking = recipe.features.tracking
        self._networks = []
        for path in sorted(folder.glob("*.safetensors")):
            network = TemporalNetwork(recipe.model.width)
            network.load_state_dict(load_file(path))
            self._networks.append(network.to(device).eval())

    def predict(self, samples: Iterable[tuple[Features, RallyDetails]]) -> list[RallyPrediction]:
        return [self._predict(features) for features, _ in samples]

    def concerns(self, features: Features) -> list[Concern]:
        """None, since the answer for footage with no play is that it has no strokes."""
        return []

    def stream(
        self,
        extractor: RallyExtractor,
        video: Video,
        cut: RallyCut,
        namer: tuple[FrameExtractor, Any] | None,
        on_progress: Callable[[float], None],
    ) -> RallyPrediction:
        """One thread decodes and follows the players, while the caller's finds the strokes and names them."""
        start, end = span_of(video, cut)
        naming = StrokeNamer(*namer, lag=_REACH + RATE) if namer else None

        def watched(stretches: Iterable[Stretch]) -> Iterator[Features]:
            for seconds, stretch in enumerate(stretches, 1):
                if naming:
                    naming.watch(stretch)
                yield stretch.features
                on_progress(min(seconds, end - start))

        with closing(interleave([extractor.stretches(video, cut)], threads=1, ahead=1)) as stretches:
            return self._answer(watched(stretches), start, end, naming)

    def _predict(self, features: Features) -> RallyPrediction:
        if "span" not in features:
            raise InputError("These features are not those of a match. Give this model a video.")
        start, end = features["span"].tolist()
        stretches = (
            {name: features[name][first : first + _STORED_STRETCH] for name in (*INPUTS, "end_on")}
            for first in range(0, len(features["end_on"]), _STORED_STRETCH)
        )
        return self._answer(stretches, start, end)

    def _answer(
        self, stretches: Iterable[Features], start: float, end: float, namer: StrokeNamer | None = None
    ) -> RallyPrediction:
        strokes, rally, previous = [], 0, -np.inf
        both_seen: list[float] = []

        def counted() -> Iterator[Features]:
            for stretch in stretches:
                both_seen.append(np.all(stretch["keypoints"].any(axis=(2, 3)), axis=1).sum() / RATE)
                yield stretch

        for peak, end_on in self._peaks(counted()):
            time = round(min(max(start + (peak.step + peak.offset) / RATE, start), end), 3)
            rally, previous = rally + (time - previous > RALLY_PAUSE), time
            side = _SIDES[end_on][peak.player]
            stroke = FoundStroke(time=time, side=side, confidence=round(peak.confidence, 3), rally=rally)
            strokes.append(namer.named(stroke, peak.step, peak.player) if namer else stroke)
        warnings = self._warnings(sum(both_seen) / max(end - start, 1 / RATE))
        return RallyPrediction(strokes=strokes, seconds=round(end - start, 3), warnings=warnings)

    def _warnings(self, both_seen: float) -> list[str]:
        if self._tracking and not self._tracking.landmarks:
            return ["This model was trained without keypoints, so it goes by movement and sound alone."]
        if self._tracking and both_seen < _SELDOM_SEEN:
            return [
                f"Two players were seen only {both_seen:.0%} of the time, so strokes may have been missed."
            ]
        return []

    def _peaks(self, stretches: Iterable[Features]) -> Iterator[tuple[peaks.Peak, bool]]:
        """Each as soon as no later step can change it, and whether it was seen end-on."""
        last = None
        for first, features, settled in _with_context(stretches):
            strokes, second_player = self._probabilities(features)
            for found in peaks.find_peaks(strokes, second_player, *self._thresholds):
                peak = replace(found, step=first + found.step)
                if peak.step in settled and peak.counts_after(last):
                    last = peak
                    yield peak, bool(features["end_on"][found.step])

    @torch.no_grad()
    def _probabilities(self, features: Features) -> np.ndarray:
        """`[2, steps]`: of a stroke, and that it is the second player's."""
        batch = {name: torch.tensor(features[name][None]).to(self._device).float() for name in INPUTS}
        answers = torch.cat([network(batch) for network in self._networks])
        return answers.sigmoid().mean(dim=0).T.cpu().numpy()


def _with_context(stretches: Iterable[Features]) -> Iterator[tuple[int, Features, range]]:
    """Overlapping parts of a video: each one's first step, its features, and the steps that it settles."""
    held: Features = {}
    first = settled = reached = 0
    for stretch in stretches:
        held = {name: np.concatenate([held[name], stretch[name]]) for name in held} or stretch
        reached += len(stretch["end_on"])
        if reached - _REACH > settled:
            yield first, held, range(settled, reached - _REACH)
            settled = reached - _REACH
            dropped = max(0, settled - _REACH - first)
            first, held = first + dropped, {name: values[dropped:] for name, values in held.items()}
    yield first, held, range(settled, reached)
