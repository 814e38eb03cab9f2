"""What a fit is trained on: its routines and scores, and the record of them that the model keeps."""

import functools
from collections.abc import Iterator, Sequence

import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor

from sidespin_models.interface import Example, Json
from sidespin_models.skating.routine import Layout, Routine
from sidespin_models.skating.settings import SkatingModel
from sidespin_models.training.dataset import FeatureDataset

TOTALS = ("tes", "pcs")
COMPONENTS = ("skating_skills", "transitions", "performance", "composition", "interpretation", "presentation")
CATEGORIES = ("discipline", "segment")
LENGTH_TOLERANCE = 1.25


class Experience(BaseModel):
    """What a model has seen, and so what it can be trusted with."""

    model_config = ConfigDict(frozen=True)

    layout: Layout
    scores: list[str]
    categories: dict[str, list[str]]
    shortest: int
    longest: int
    """In clips."""
    knows_silence: bool

    def warnings(self, routine: Routine, details: Json) -> list[str]:
        warnings = [
            f"The model was never trained on the {name} '{details[name]}', only on: {', '.join(seen)}."
            for name, seen in self.categories.items()
            if seen and details.get(name) and details[name] not in seen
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


class Syllabus:
    """Labelled routines, read when they are needed."""

    def __init__(
        self, examples: Sequence[Example], settings: SkatingModel, experience: Experience | None = None
    ) -> None:
        """Validation routines are given the `experience` of those that are trained on."""
        self.examples = examples
        self.half_life_years = settings.half_life_years
        prepare = functools.partial(Routine.of, vectors_per_clip=settings.vectors_per_clip)
        self.shelf = FeatureDataset([example.features for example in examples], prepare)
        self.experience = experience or self._survey()

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, index: int) -> Routine:
        return self.experience.layout.admit(self.shelf[index])

    def __iter__(self) -> Iterator[Routine]:
        return map(self.experience.layout.admit, self.shelf)

    @functools.cached_property
    def scores(self) -> Tensor:
        """`[routines, scores]`, NaN where the sheet gives none."""
        names = self.experience.scores
        return torch.tensor([[float(e.targets.get(name, "nan")) for name in names] for e in self.examples])

    @functools.cached_property
    def weights(self) -> Tensor:
        """`[routines]`: judges' marks drift from season to season, so recent ones count more."""
        if self.half_life_years is None:
            return torch.ones(len(self))
        days = torch.tensor([example.date.toordinal() for example in self.examples])
        # The floor keeps one mistyped or very old date from silencing the rest.
        return (0.5 ** ((days.max() - days) / 365.25 / self.half_life_years)).clamp(min=0.05)

    def _survey(self) -> Experience:
        found = [(Layout.of(routine), len(routine.clips)) for routine in self.shelf]
        layouts, lengths = zip(*found, strict=True)
        given = {name for example in self.examples for name in example.targets}
        return Experience(
            layout=max(layouts, key=lambda layout: layout.audio_width),
            scores=[*TOTALS, *(name for name in COMPONENTS if name in given)],
            categories={
                name: sorted(
                    {example.details[name] for example in self.examples if example.details.get(name)}
                )
                for name in CATEGORIES
            },
            shortest=min(lengths),
            longest=max(lengths),
            knows_silence=not all(layout.audio_width for layout in layouts),
        )
