"""Fis-V's competition folders, and fits on them without the pipeline around."""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors.numpy import save_file

from sidespin.hashing import digest
from sidespin.inference.bundle import local_device
from sidespin.interface.samples import Sample, Scored
from sidespin.sports.skating import SKATING, ScoreLimits, labels, metrics
from sidespin_models.interface import Features, TrainingData
from sidespin_models.skating import family
from sidespin_models.skating.ensemble import CONFIG, SkatingEnsemble
from sidespin_models.skating.settings import PROFILES, SkatingRecipe
from sidespin_models.training.context import TrainContext
from sidespin_models.training.dataset import load_features

RECIPE = SkatingRecipe(**PROFILES["cpu"]).for_kind("features[1024]")


@dataclass(frozen=True)
class TrainedFolder:
    folder: Path
    seen: frozenset[str]


class FisV:
    """The routines in date order, less those whose totals do not add up where the sheets give totals."""

    def __init__(self, folder: Path, work: Path) -> None:
        self.work, self.device = work, local_device("auto")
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
            kind="features[1024]",
            cut={},
            targets={name: row[name] for name in ("tes", "pcs")},
            details={name: row[name] for name in ("skater", "discipline", "segment", "split") if name in row},
        )
        self.samples.append(sample)
        if not self._features(sample).exists():
            save_file({"video": np.load(competition / sample.video)}, self._features(sample))

    def _features(self, sample: Sample) -> Path:
        return self.work / "features" / f"{sample.content}.safetensors"

    def features(self, sample: Sample) -> Features:
        return load_features(self._features(sample))

    def fit(
        self,
        recipe: SkatingRecipe,
        train: Sequence[Sample],
        validation: Sequence[Sample] = (),
        measured: TrainedFolder | None = None,
    ) -> TrainedFolder:
        """Train as the pipeline does, unless the work folder already holds this fit."""
        seen = [[(sample.content, sample.targets) for sample in part] for part in (train, validation)]
        folder = self.work / digest(recipe, recipe.TRAINING_REVISION, seen)
        if not (folder / CONFIG).exists():
            examples = [
                [SKATING.example(sample, self._features(sample)) for sample in part]
                for part in (train, validation)
            ]
            data = TrainingData(train=examples[0], validation=examples[1])
            members = {member: folder / member for member in family.members(recipe, data)}
            for member, out in members.items():
                earlier = measured.folder / member if measured else None
                family.train(member, recipe, replace(data, measured=earlier), TrainContext(self.device), out)
            family.assemble(members, recipe, data, self.device, folder)
        return TrainedFolder(folder, frozenset(sample.content for sample in [*train, *validation]))

    def scored(
        self, model: TrainedFolder, samples: Sequence[Sample], ridge_share: float | None = None
    ) -> list[Scored]:
        fit = SkatingEnsemble.load(model.folder, self.device)
        if ridge_share is not None:
            fit.ridge_share = ridge_share
        inputs = ((load_features(self._features(s)), SKATING.parse(s).details) for s in samples)
        return SKATING.scored(samples, fit.predict(inputs))


@contextmanager
def from_command_line(description: str | None) -> Iterator[FisV]:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="Fis-V as competition folders")
    parser.add_argument("--keep", type=Path, help="keep the fits here, and reuse those that it holds")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        yield FisV(arguments.folder, arguments.keep or Path(scratch))


def figures(scored: Sequence[Scored]) -> dict[str, str]:
    values = metrics.compute(scored)
    undefined = dict.fromkeys(("tes_spearman", "pcs_spearman", "within_event_spearman"), np.nan)
    wordings = {
        "Spearman TES / PCS": "{tes_spearman:.3f} / {pcs_spearman:.3f}",
        "MSE TES / PCS": "{tes_mse:.2f} / {pcs_mse:.2f}",
        "Absolute error": "{loss:.2f}",
        "Spearman within events": "{within_event_spearman:.2f}",
    }
    return {
        name: wording.format_map(undefined | values).replace("nan", "-") for name, wording in wordings.items()
    }


def print_table(rows: Sequence[dict]) -> None:
    print(pd.DataFrame(rows).to_string(index=False, na_rep="", float_format="{:.2f}".format))
