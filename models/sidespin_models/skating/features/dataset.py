"""Routines' stored features as the networks read them: one, a batch, or a labelled dataset."""

import datetime
import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from pydantic import BaseModel
from torch import Tensor, nn

from sidespin_models.errors import InputError
from sidespin_models.input_checks import Concern
from sidespin_models.interface import Example, Features
from sidespin_models.skating.sample import RoutineDetails, RoutineScores
from sidespin_models.skating.settings import SkatingModel
from sidespin_models.training.dataset import FeatureDataset

RUNS_PER_STEP = 4
TOTALS = ("tes", "pcs")
COMPONENTS = ("skating_skills", "transitions", "performance", "composition", "interpretation", "presentation")
CATEGORIES = ("discipline", "segment")
LENGTH_TOLERANCE = 1.25
LENGTH_LIMIT = 5
CROP_MARGIN = 4
"""A crop keeps this many steps on either side, to tell how its own steps change."""
_MEMORY = 350_000_000
"""Bytes of features that are kept in memory."""


class Place(NamedTuple):
    """Where a crop lies in its whole routine."""

    first_run: int
    runs: int
    clips: int


@dataclass(frozen=True)
class Routine:
    runs: Tensor
    """`[runs, video width]`, in the precision they are stored in."""
    clips: Tensor
    """`[clips, tokens]`: indices into `runs`."""
    audio: Tensor | None
    """`[clips, audio width]`."""
    starts: list[float] | None
    """Each clip's start in seconds. Precomputed features do not tell."""
    runs_per_step: int
    form: str
    """What the features were made from, in words."""
    cropped_from: Place | None = None

    @classmethod
    def of(cls, features: Features, vectors_per_clip: int) -> Self:
        audio = torch.as_tensor(features["audio"]) if "audio" in features else None
        if "runs" in features:
            runs, clips = torch.as_tensor(features["runs"]), torch.tensor(features["clips"]).long()
            form = f"raw video, encoded to width {runs.shape[1]}"
            return cls(runs, clips, audio, features["starts"].tolist(), RUNS_PER_STEP, form)

        video = torch.as_tensor(features["video"])
        form = f"precomputed features of shape [clips, {', '.join(map(str, video.shape[1:]))}]"
        if video.ndim == 3:
            clips = torch.arange(video.shape[0] * video.shape[1]).view(video.shape[:2])
            return cls(video.flatten(0, 1), clips, audio, None, video.shape[1], form)

        # The last clip reaches back so as to be full; only a routine shorter than a clip repeats a vector.
        firsts = torch.arange(0, len(video), vectors_per_clip).clamp(max=len(video) - vectors_per_clip)
        clips = (firsts[:, None] + torch.arange(vectors_per_clip)).clamp(min=0)
        return cls(video, clips, None if audio is None else audio[clips].mean(1), None, 1, form)

    def steps(self, stride: int | None = None) -> Tensor:
        """The picture as `[steps, video width]`. A step of raw video is 1.28 s, and may overlap the next."""
        if (window := min(self.runs_per_step, len(self.runs))) == 1:
            return self.runs.float()
        return self.runs.float().unfold(0, window, stride or window).mean(-1)

    def crop(self, clips: slice) -> Self:
        indices, margin = self.clips[clips], CROP_MARGIN * self.runs_per_step
        first = max(int(indices[0, 0]) - margin, 0)
        return replace(
            self,
            runs=self.runs[first : int(indices[-1, -1]) + margin + 1],
            clips=indices - first,
            audio=None if self.audio is None else self.audio[clips],
            starts=self.starts and self.starts[clips],
            cropped_from=Place(first, len(self.runs), len(self.clips)),
        )


class FeatureLayout(BaseModel, frozen=True):
    """The features that a model takes."""

    form: str
    tokens: int
    video_width: int
    audio_width: int
    """0 for a model that was trained without sound."""

    @classmethod
    def of(cls, routine: Routine) -> Self:
        return cls(
            form=routine.form,
            tokens=routine.clips.shape[1],
            video_width=routine.runs.shape[1],
            audio_width=0 if routine.audio is None else routine.audio.shape[1],
        )

    def conform(self, routine: Routine) -> Routine:
        """The routine as this model takes it. Raises InputError if it cannot."""
        given = FeatureLayout.of(routine)
        if given.form != self.form:
            raise InputError(
                f"The model was trained on {self.form}, and cannot take {given.form}. "
                "Give it input of the kind it was trained on."
            )
        if not self.audio_width:
            return replace(routine, audio=None)
        if given.audio_width not in (0, self.audio_width):
            raise InputError(
                f"The model takes sound features of width {self.audio_width}, not {given.audio_width}. "
                "Make all sound features with one encoder."
            )
        return routine


class Standardiser(nn.Module):
    """Each channel's mean and deviation in the training data."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("deviation", torch.ones(width))

    def measure(self, blocks: Iterable[Tensor]) -> None:
        """Go through `[rows, width]` blocks once. Without any, nothing changes."""
        count, sums, squares = 0, self.mean.double() * 0, self.mean.double() * 0
        for block in blocks:
            rows = block.to(sums)
            count, sums, squares = count + len(rows), sums + rows.sum(0), squares + rows.square().sum(0)
        if count:
            variance = (squares / count - (sums / count) ** 2).clamp(min=0)
            self.mean.copy_(sums / count)
            # A channel that hardly moved in training must not explode when it does move later.
            self.deviation.copy_((variance + 0.01 * variance.mean() + 1e-8).sqrt())

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean).div_(self.deviation)


@dataclass(frozen=True)
class RoutineBatch:
    """Routines end to end, without padding."""

    runs: Tensor
    """`[all runs, video width]`."""
    clips: Tensor
    """`[all clips, tokens]`: indices into `runs`."""
    audio: Tensor
    """`[all clips, audio width]`, NaN where there is no sound."""
    run_counts: list[int]
    lengths: list[int]
    """Each routine's number of clips."""
    places: list[Place]
    runs_per_step: int

    @classmethod
    def of(cls, routines: Sequence[Routine], audio_width: int) -> Self:
        clips, audio, offset = [], [], 0
        for routine in routines:
            clips.append(routine.clips + offset)
            offset += len(routine.runs)
            silence = torch.full((len(routine.clips), max(audio_width, 1)), torch.nan)
            audio.append(silence if routine.audio is None else routine.audio.float())
        return cls(
            torch.cat([routine.runs for routine in routines]),
            torch.cat(clips),
            torch.cat(audio),
            [len(routine.runs) for routine in routines],
            [len(routine.clips) for routine in routines],
            [each.cropped_from or Place(0, len(each.runs), len(each.clips)) for each in routines],
            routines[0].runs_per_step,
        )

    def to(self, device: torch.device) -> Self:
        return replace(
            self, runs=self.runs.to(device), clips=self.clips.to(device), audio=self.audio.to(device)
        )


class TrainingDomain(BaseModel, frozen=True):
    """What a model was trained on. A routine outside it is scored with a warning."""

    layout: FeatureLayout
    scores: list[str]
    categories: dict[str, list[str]]
    shortest: int
    longest: int
    """In clips."""
    knows_silence: bool

    def log_length(self, clips: int) -> float:
        """Held within the training range."""
        return math.log(min(max(clips, self.shortest), self.longest))

    def check_length(self, routine: Routine) -> list[Concern]:
        """Whether precomputed features are too few or too many to be one routine."""
        # A routine's last clip may be partly filled, here and in training.
        clips = len(routine.runs) / self.layout.tokens
        if clips * LENGTH_LIMIT < self.shortest - 1:
            fault = f"too short for a routine: those in training are over {LENGTH_LIMIT} times as long"
        elif clips > self.longest * LENGTH_LIMIT:
            fault = f"too long for one routine: over {LENGTH_LIMIT} times as long as any in training"
        else:
            return []
        return [Concern(message=f"The features are {fault}. Give one whole routine in each file.")]

    def warnings(self, routine: Routine, details: RoutineDetails) -> list[str]:
        warnings = [
            f"The model was never trained on the {name} '{given}', only on: {', '.join(seen)}."
            for name, seen in self.categories.items()
            if seen and (given := getattr(details, name)) and given not in seen
        ]
        clips = len(routine.clips)
        if not self.shortest / LENGTH_TOLERANCE <= clips <= self.longest * LENGTH_TOLERANCE:
            warnings.append(
                f"This routine is far {'shorter' if clips < self.shortest else 'longer'} than any in "
                f"training ({clips} against {self.shortest} to {self.longest} clips). Distrust its scores."
            )
        if routine.audio is None and not self.knows_silence:
            warnings.append("This routine has no sound, and every routine in training had.")
        return warnings


class RoutineDataset:
    """Labelled routines, read when they are needed."""

    def __init__(
        self,
        examples: Sequence[Example[RoutineScores, RoutineDetails]],
        settings: SkatingModel,
        domain: TrainingDomain | None = None,
    ) -> None:
        """Validation routines are given the `domain` of those that are trained on."""
        self.examples = examples
        self.half_life_years = settings.half_life_years
        prepare = functools.partial(Routine.of, vectors_per_clip=settings.vectors_per_clip)
        self.routines = FeatureDataset([example.features for example in examples], prepare, _MEMORY)
        self.domain = domain or self._find_domain()

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, index: int) -> Routine:
        return self.domain.layout.conform(self.routines[index])

    def __iter__(self) -> Iterator[Routine]:
        return map(self.domain.layout.conform, self.routines)

    def spread_rows(self, most: int) -> list[int]:
        """All rows, or the `most` that are evenly spread over them."""
        return torch.linspace(0, len(self) - 1, min(len(self), most)).round().long().tolist()

    @functools.cached_property
    def dates(self) -> list[datetime.date]:
        return [example.details.day or example.date for example in self.examples]

    @functools.cached_property
    def competitions(self) -> list[Tensor]:
        """The rows of each, in date order."""
        rows: dict[tuple[datetime.date, str], list[int]] = {}
        for row, example in enumerate(self.examples):
            rows.setdefault((example.date, example.competition), []).append(row)
        return [torch.tensor(rows[key]) for key in sorted(rows)]

    @functools.cached_property
    def scores(self) -> Tensor:
        """`[routines, scores]`, NaN where the sheet gives none."""
        given = [example.targets.model_dump() for example in self.examples]
        return torch.tensor(
            [[scores.get(name, torch.nan) for name in self.domain.scores] for scores in given]
        )

    @functools.cached_property
    def weights(self) -> Tensor:
        """`[routines]`: judges' marks drift from season to season, so recent ones count more."""
        if self.half_life_years is None:
            return torch.ones(len(self))
        days = torch.tensor([example.date.toordinal() for example in self.examples])
        # The floor keeps one mistyped or very old date from silencing the rest.
        return (0.5 ** ((days.max() - days) / 365.25 / self.half_life_years)).clamp(min=0.05)

    def _find_domain(self) -> TrainingDomain:
        found = [(FeatureLayout.of(routine), len(routine.clips)) for routine in self.routines]
        layouts, lengths = zip(*found, strict=True)
        given = {name for example in self.examples for name in example.targets.model_fields_set}
        return TrainingDomain(
            layout=max(layouts, key=lambda layout: layout.audio_width),
            scores=[*TOTALS, *(name for name in COMPONENTS if name in given)],
            categories={
                name: sorted({getattr(example.details, name) for example in self.examples} - {None})
                for name in CATEGORIES
            },
            shortest=min(lengths),
            longest=max(lengths),
            knows_silence=not all(layout.audio_width for layout in layouts),
        )
