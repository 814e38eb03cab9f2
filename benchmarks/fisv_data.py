"""Fis-V's competition folders, and fits on them without the pipeline around."""

import argparse
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from safetensors.numpy import save_file

from sidespin.hashing import digest
from sidespin.inference.bundle import local_device
from sidespin.interface.samples import Sample, Scored, grouped
from sidespin.settings.load import merged
from sidespin.sports.skating import SKATING, ScoreLimits, labels, metrics
from sidespin.tuning.cross_validation import CrossValidation
from sidespin.tuning.folds import fold_of
from sidespin_models.interface import Features
from sidespin_models.skating.ensemble import CONFIG, SkatingEnsemble
from sidespin_models.skating.sample import RoutineDetails
from sidespin_models.skating.settings import PROFILES, SkatingRecipe
from sidespin_models.training.dataset import load_features

KIND = "features[1024]"


@dataclass(frozen=True)
class TrainedFolder:
    folder: Path
    seen: frozenset[str]


class FisV:
    """The routines in date order, less those whose totals do not add up where the sheets give totals."""

    def __init__(self, folder: Path, work: Path, recipe: SkatingRecipe) -> None:
        self.work, self.recipe = work, recipe
        self.cross_validation = CrossValidation(
            SKATING, self._features, work / "members", local_device("auto")
        )
        self.samples: list[Sample] = []
        (work / "features").mkdir(parents=True, exist_ok=True)
        for sheet in folder.glob("*/labels.csv"):
            for line, row in enumerate(pd.read_csv(sheet).to_dict("records"), start=2):
                if labels.derive(row).get("total_error", 0) <= ScoreLimits().total_tolerance:
                    self._add(sheet.parent, line, row)
        if not self.samples:
            raise SystemExit(f"{folder} holds no competition folders.")
        self.samples.sort(key=lambda sample: (sample.date, sample.competition, sample.video))

    def _add(self, competition: Path, line: int, row: dict) -> None:
        sample = Sample(
            competition=competition.name,
            date=row["date"],
            video=row["video"],
            where=f"labels.csv line {line}",
            content=row["video"],
            files={"video": row["video"]},
            kind=KIND,
            cut={},
            targets={name: row[name] for name in ("tes", "pcs")},
            details={name: row[name] for name in RoutineDetails.model_fields if name in row},
        )
        self.samples.append(sample)
        if not self._features(sample).exists():
            save_file({"video": np.load(competition / sample.video)}, self._features(sample))

    def _features(self, sample: Sample) -> Path:
        return self.work / "features" / f"{sample.content}.safetensors"

    def features(self, sample: Sample) -> Features:
        return load_features(self._features(sample))

    def fit(
        self, train: Sequence[Sample], validation: Sequence[Sample] = (), refit: bool = False
    ) -> TrainedFolder:
        """Train as the pipeline does, unless the work folder already holds this fit."""
        seen = [[(sample.content, sample.targets) for sample in part] for part in (train, validation)]
        folder = self.work / digest(self.recipe, self.recipe.TRAINING_REVISION, seen, refit)
        if not (folder / CONFIG).exists():
            with self.cross_validation.fit(self.recipe, train, validation, refit) as model:
                assert isinstance(model, SkatingEnsemble)
                model.save(folder)
        return TrainedFolder(folder, frozenset(sample.content for sample in [*train, *validation]))

    def rolling_fits(self, count: int) -> Iterator[tuple[TrainedFolder, list[Sample]]]:
        """For each of the last `count` competitions, a fit on all those before it, and its routines."""
        competitions = list(grouped(self.samples, lambda sample: sample.competition).values())
        for index in range(len(competitions) - count, len(competitions)):
            fold = fold_of(SKATING, list(itertools.chain(*competitions[:index])), competitions[index])
            yield self.fit(fold.train, fold.validation), fold.test

    def scored(
        self,
        model: TrainedFolder,
        samples: Sequence[Sample],
        ridge_share: float | None = None,
        form: bool = False,
    ) -> list[Scored]:
        fit = self.load(model, form)
        if ridge_share is not None:
            fit.ridge_share = ridge_share
        return self.cross_validation.answer(fit, samples)

    def load(self, model: TrainedFolder, form: bool = False) -> SkatingEnsemble:
        """Every fit has the skaters' form, which changes nothing else in it. It is used only if asked for."""
        fit = SkatingEnsemble.load(model.folder, self.cross_validation.device)
        if not form:
            fit.config.form = None
        return fit


@contextmanager
def from_command_line(description: str | None) -> Iterator[FisV]:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="Fis-V as competition folders")
    parser.add_argument("--keep", type=Path, help="keep the fits here, and reuse those that it holds")
    parser.add_argument("--model", default="{}", help="changes to the cpu profile: '{ridge: {share: 1}}'")
    arguments = parser.parse_args()
    changes = {"model": yaml.safe_load(arguments.model) | {"form": True}}
    recipe = SkatingRecipe(**merged(PROFILES["cpu"], changes)).for_kind(KIND)
    with tempfile.TemporaryDirectory() as scratch:
        yield FisV(arguments.folder, arguments.keep or Path(scratch), recipe)


def figures(scored: Sequence[Scored]) -> dict[str, str]:
    values = metrics.compute(scored)
    undefined = dict.fromkeys(("tes_spearman", "pcs_spearman", "within_event_spearman"), np.nan)
    wordings = {
        "Spearman TES / PCS": "{tes_spearman:.3f} / {pcs_spearman:.3f}",
        "MSE TES / PCS": "{tes_mse:.2f} / {pcs_mse:.2f}",
        "Absolute error": "{loss:.2f}",
        "Bias": "{bias:+.2f}",
        "Spearman within events": "{within_event_spearman:.2f}",
    }
    return {
        name: wording.format_map(undefined | values).replace("nan", "-") for name, wording in wordings.items()
    }


def print_table(rows: Sequence[dict]) -> None:
    print(pd.DataFrame(rows).to_string(index=False, na_rep="", float_format="{:.2f}".format))
