"""All that differs by sport. Each part is a module of the sport's, imported on first use."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

from sidespin.interface.checks import Check
from sidespin.interface.columns import Column, Folder, Inspect, Row, Rule, Sheet
from sidespin.interface.panels import Panel, Table
from sidespin.interface.samples import Labelled, Predicted, Sample, Scored
from sidespin.interface.settings import SportSettings
from sidespin.interface.summary import AnswerSummary
from sidespin_models.interface import Example, Json, ModelFamily, Prediction, SparseModel
from sidespin_models.media.info import FootageRules, MediaInfo
from sidespin_models.recipe import Recipe

if TYPE_CHECKING:
    import numpy as np


class Labels(Protocol):
    """Reads and checks a competition. `settings` is the sport's `labels` section."""

    REVISION: int
    """Raise when the same folder gives other samples."""
    COLUMNS: Sequence[Column]

    def read(self, folder: Folder, labelled: bool) -> Sheet:
        """A row for each sample, with targets required if `labelled`. Raises InputError without a sheet.

        Where several lines of a sheet make one sample, they are joined here, and any one's problem is its.
        """

    def place(self, sheet: Sheet, inspect: Inspect) -> Sheet:
        """The sheet with each row's cut in the sport's own unit, which may take a look at the videos."""

    def derive(self, values: Json) -> Json:
        """Extra values of a row for the rules to judge. They are not kept."""

    def rules(self, settings: Any) -> Sequence[Rule]: ...

    def check_against_media(self, cut: Any, media_info: Mapping[str, MediaInfo]) -> str | None:
        """Why the cut does not fit its readable files (given by role), if it does not."""

    def kind(self, media_info: Mapping[str, MediaInfo]) -> str:
        """Which kind of input these files are. A model takes one kind."""

    def review(self, samples: Iterable[Labelled], settings: Any) -> dict[int, str]:
        """Reasons, by index, against samples that look wrong only beside all the sport's others."""

    def review_files(
        self, samples: Sequence[Labelled], media_info: Sequence[Mapping[str, MediaInfo]]
    ) -> dict[int, str]:
        """As `review`, against samples whose files (given for each, by role) must not be trained on."""


@dataclass(frozen=True)
class Metric:
    """A metric in words, which way it is better, and the values that it can take."""

    title: str
    meaning: str
    """For a reader who is no statistician, in a few words."""
    better: Literal["lower", "higher"]
    low: float
    high: float


@dataclass(frozen=True)
class Explanation:
    """A mistake that a competition's sheet may hold."""

    cause: str
    """Such as `the TES and PCS columns are exchanged`."""
    targets: Sequence[SparseModel]
    """Each row's, with the mistake undone."""
    p_value: float | None = None
    """That undoing it helps by chance. Give it if a row holds so many labels that a few rows can tell."""


class Metrics(Protocol):
    """Judges answers against targets."""

    LOSS: str
    """The loss in words, after "the", for a reader who is no statistician."""
    BASELINE: str
    """The baseline's name, such as `commonest stroke`."""
    BASELINE_MEANING: str
    OTHER_BASELINES: Mapping[str, str]
    """By name, in words: further models that see no video."""
    BIAS: str
    RANKING: str
    COVERAGE: str
    """What the track record's columns of these names mean, in words."""
    HEADLINE: Mapping[str, Metric]
    """The few metrics that summaries show, by name."""

    def losses(self, scored: Sequence[Scored]) -> np.ndarray:
        """One loss per sample, at least 0."""

    def compute(self, scored: Sequence[Scored]) -> dict[str, float]:
        """Flat. A metric that is undefined on these samples is left out."""

    def baseline(self, train: Iterable[Labelled], samples: Iterable[Labelled]) -> Sequence[Prediction]:
        """The answers of a model that sees no video. `train` is in date order."""

    def other_baselines(
        self, train: Iterable[Labelled], samples: Iterable[Labelled]
    ) -> Mapping[str, Sequence[Prediction]]:
        """As `baseline`, for each of `OTHER_BASELINES`."""

    def skill(
        self, scored: Sequence[Scored], baseline: Sequence[Scored], others: Mapping[str, Sequence[Scored]]
    ) -> Check:
        """Whether the model has learnt anything."""

    def errors(self, scored: Sequence[Scored]) -> np.ndarray:
        """One signed error per sample. Their mean is the bias."""

    def ranking(self, scored: Sequence[Scored]) -> float | None:
        """How well the answers are ordered, at best 1."""

    def coverage(self, scored: Sequence[Scored]) -> float | None:
        """How often the truth lies in the range that the answer gives it an 80% chance of."""

    def explanations(
        self, scored: Sequence[Scored], record: Sequence[Sequence[Scored]]
    ) -> Iterable[Explanation]:
        """The mistakes worth trying on one competition, beside shifted rows. `record` is of other ones."""

    def incomparable(self, champion: Sequence[Scored]) -> str | None:
        """Why a champion's answers cannot be judged on these samples (other classes, say), if they cannot."""

    def slices(self, sample: Labelled) -> dict[str, str]:
        """The groups a sample belongs to, such as `{"segment": "short"}`."""

    def describe(self, scored: Scored) -> tuple[str, str]:
        """The truth and the answer, each in a few words."""


class Report(Protocol):
    """Shows answers to people."""

    FORMATS: Mapping[str, str]
    """By suffix, what `predict --out` writes, in a few words. `.csv` is the table."""

    def panels(self, challenger: Sequence[Scored]) -> Sequence[Panel]:
        """The sport's own part of the report."""

    def table(self, predicted: Sequence[Predicted], brief: bool = False) -> Table:
        """Standings or a stroke list, with a row for each item. `brief` is for the terminal."""

    def summary(self, predicted: Predicted) -> AnswerSummary:
        """What the upload page shows of an item that has an answer."""

    def check_export(self, asked: Sequence[Predicted], path: Path) -> None:
        """Raise InputError if `export` could not write these items there. They have no answers yet."""

    def export(self, answered: Sequence[Predicted], path: Path) -> None:
        """Write one of the sport's other formats, for one answered item or more."""


class Synthetic(Protocol):
    """Draws synthetic competitions for the demo and the tests."""

    SETTINGS: Json
    """A small recipe that learns them in seconds, as it would stand under the sport in sidespin.yaml."""

    def render(self, folder: Path, number: int) -> None:
        """Write competition `number` (from 1; higher is newer) with its labels.csv, the same each time."""


Parts: TypeAlias = "tuple[Labels, Metrics, Report, ModelFamily, Synthetic]"
"""Each sport declares its modules as this, so that mypy checks them against the protocols."""


@dataclass(frozen=True, eq=False)
class Sport:
    name: str
    """Also names its package in `sidespin_models`, which holds `family` and `synthetic`."""
    package: str
    """Holds `labels`, `metrics` and `report`."""
    noun: str
    """What a sample is called."""
    athlete: str
    """The column that names who performs."""
    span: tuple[str, str]
    """The columns at which a cut starts and ends."""
    footage: FootageRules
    """What `predict` takes for one sample."""
    sidecars: Mapping[str, str]
    """By role, the ending that replaces a video's extension."""
    cut: type[SparseModel]
    targets: type[SparseModel]
    details: type[SparseModel]
    prediction: type[Prediction]
    settings: type[SportSettings]
    recipe: type[Recipe]
    profiles: Mapping[str, Json]
    """By profile, the settings that differ from the classes' defaults."""
    named_by: str | None = None
    """The sport whose champion names what this one's `StreamingModel` finds."""

    @property
    def labels(self) -> Labels:
        return import_module(f"{self.package}.labels")

    @property
    def metrics(self) -> Metrics:
        return import_module(f"{self.package}.metrics")

    @property
    def report(self) -> Report:
        return import_module(f"{self.package}.report")

    @property
    def family(self) -> ModelFamily:
        return import_module(f"sidespin_models.{self.name}.family")

    @property
    def synthetic(self) -> Synthetic:
        return import_module(f"sidespin_models.{self.name}.synthetic")

    def recipe_of(self, settings: SportSettings) -> Recipe:
        return self.recipe(**{name: getattr(settings, name) for name in self.recipe.model_fields})

    def parse(self, sample: Sample) -> Labelled:
        cut, targets = self.cut(**sample.cut), self.targets(**sample.targets)
        details = self.details(**sample.details)
        return Labelled(sample.competition, sample.video, sample.where, cut, targets, details)

    def dated_details(self, sample: Sample) -> SparseModel:
        """What a model is told of a stored sample. A row without a date has its competition's."""
        return self.details(**{"date": sample.date.isoformat()} | sample.details)

    def example(self, sample: Sample, features: Path) -> Example:
        parsed = self.parse(sample)
        return Example(features, parsed.targets, parsed.details, sample.competition, sample.date)

    def baseline(self, train: Iterable[Sample], samples: Iterable[Sample]) -> Sequence[Prediction]:
        return self.metrics.baseline(self._in_date_order(train), map(self.parse, samples))

    def other_baselines(
        self, train: Iterable[Sample], samples: Iterable[Sample]
    ) -> Mapping[str, Sequence[Prediction]]:
        return self.metrics.other_baselines(self._in_date_order(train), map(self.parse, samples))

    def _in_date_order(self, samples: Iterable[Sample]) -> list[Labelled]:
        return [self.parse(one) for one in sorted(samples, key=lambda one: (one.date, one.competition))]

    def scored(self, samples: Iterable[Sample], answers: Iterable[Prediction | Json]) -> list[Scored]:
        """Pair samples with a model's answers, fresh or as they are stored."""
        return [
            Scored(**vars(self.parse(sample)), answer=self.prediction.model_validate(answer))
            for sample, answer in zip(samples, answers, strict=True)
        ]

    def values(self, row: Row, role: Literal["cut", "target", "detail"]) -> Json:
        model = {"cut": self.cut, "target": self.targets, "detail": self.details}[role]
        return {name: row.values[name] for name in model.model_fields if name in row.values}

    def files_by_role(self, video: str, files: Iterable[str]) -> dict[str, str]:
        """The video, and the sidecars that lie beside it."""
        return self.files_of([Row("", {"video": video})], files)[0]

    def files_of(self, rows: Sequence[Row], files: Iterable[str]) -> list[dict[str, str]]:
        """For each row, its video and its sidecars by role."""
        beside: dict[str, dict[str, str]] = {}
        for file in files:
            for role, ending in self.sidecars.items():
                if file.lower().endswith(ending):
                    beside.setdefault(file[: -len(ending)], {})[role] = file
        videos = [row.values.get("video", "") for row in rows]
        return [
            {
                "video": video,
                **beside.get(video.removesuffix(PurePosixPath(video).suffix), {}),
                **row.sidecars,
            }
            for video, row in zip(videos, rows, strict=True)
        ]
