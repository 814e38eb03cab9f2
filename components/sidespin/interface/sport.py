"""All that differs by sport. Each part is a module of the sport's, imported on first use."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

if TYPE_CHECKING:
    import numpy as np

    from sidespin.interface.checks import Check
    from sidespin.interface.columns import Column, Folder, Row, Rule, Sheet
    from sidespin.interface.panels import Panel, Table
    from sidespin.interface.samples import Sample, Scored
    from sidespin.interface.settings import SportSettings
    from sidespin_models.interface import Json, ModelFamily
    from sidespin_models.media.info import MediaInfo
    from sidespin_models.recipe import Recipe


class Labels(Protocol):
    """Reads and checks a competition. `settings` is the sport's `labels` section."""

    REVISION: int
    """Raise when the same folder gives other samples."""
    COLUMNS: Sequence[Column]

    def read(self, folder: Folder, labelled: bool) -> Sheet:
        """The folder's rows, with targets required if `labelled`. Raises InputError without a sheet."""

    def derive(self, values: Json) -> Json:
        """Extra values of a row for the rules to judge. They are not kept."""

    def rules(self, settings: Any) -> Sequence[Rule]: ...

    def check_against_media(self, row: Row, media_info: Mapping[str, MediaInfo]) -> str | None:
        """Why the row does not fit its readable files (given by role), if it does not."""

    def kind(self, media_info: Mapping[str, MediaInfo]) -> str:
        """Which kind of input these files are. A model takes one kind."""

    def review(self, samples: Sequence[Sample], settings: Any) -> dict[int, str]:
        """Reasons, by index, against samples that look wrong only beside all the sport's others."""


class Metrics(Protocol):
    """Judges answers against targets."""

    LOSS: str
    """The loss in words, such as `absolute error`."""
    BASELINE: str
    """The baseline in words, such as `majority class`."""
    HEADLINE: Sequence[str]
    """The few metrics that summaries show."""

    def losses(self, scored: Scored) -> np.ndarray:
        """One loss per sample, at least 0."""

    def compute(self, scored: Scored) -> dict[str, float]:
        """Flat. A metric that is undefined on these samples is left out."""

    def baseline(self, train: Sequence[Sample], samples: Sequence[Sample]) -> list[Json]:
        """The answers of a model that sees no video."""

    def skill(self, scored: Scored, baseline: Scored) -> Check:
        """Whether the model has learnt anything."""

    def incomparable(self, rival: Scored) -> str | None:
        """Why a rival's answers cannot be judged on these samples (other classes, say), if they cannot."""

    def slices(self, sample: Sample) -> dict[str, str]:
        """The groups a sample belongs to, such as `{"segment": "short"}`."""

    def describe(self, sample: Sample, answer: Json) -> tuple[str, str]:
        """The truth and the answer, each in a few words."""


@dataclass(frozen=True)
class Predicted:
    """One answer of `predict`, with the row that asked for it."""

    video: str
    cut: Json
    details: Json
    answer: Json


class Report(Protocol):
    """Shows answers to people."""

    def panels(self, challenger: Scored) -> Sequence[Panel]:
        """The sport's own part of the report."""

    def table(self, predicted: Sequence[Predicted]) -> Table:
        """Standings or a stroke list, for the terminal and for CSV."""

    def export(self, predicted: Sequence[Predicted], path: Path) -> None:
        """Write the sport's own format that the suffix names. Raises InputError if it has none such."""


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
    sidecars: Mapping[str, str]
    """By role, the ending that replaces a video's extension."""
    settings: type[SportSettings]
    recipe: type[Recipe]
    profiles: Mapping[str, Json]
    """By profile, the settings that differ from the classes' defaults."""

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


def files_by_role(sport: Sport, video: str, files: Iterable[str]) -> dict[str, str]:
    """The video, and the sidecars that lie beside it."""
    stem = video.removesuffix(PurePosixPath(video).suffix)
    roles = {ending: role for role, ending in sport.sidecars.items()}
    beside = {file[len(stem) :].lower(): file for file in files if file.startswith(stem)}
    return {"video": video} | {role: beside[ending] for ending, role in roles.items() if ending in beside}


def file_problem(
    sport: Sport, row: Row, files: Mapping[str, str], media_info: Mapping[str, MediaInfo]
) -> str | None:
    """Why a row's files cannot be used. `files` is by role, `facts` by file."""
    for file in files.values():
        if problem := media_info[file].problem:
            return f"{file}: {problem}"
    return sport.labels.check_against_media(row, {role: media_info[file] for role, file in files.items()})


def values_for(sport: Sport, row: Row, role: str) -> Json:
    columns = (column.name for column in sport.labels.COLUMNS if column.role == role)
    return {name: row.values[name] for name in columns if name in row.values}
