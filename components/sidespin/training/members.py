"""Trains one member, resuming from its checkpoint in the store and committing it when it is finished."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from sidespin.inference.bundle import FitName
from sidespin.runs.context import RunContext, feature_keys
from sidespin.runs.records import MetricHistory, TrainedMember
from sidespin.storage.blobs import DamagedBlob, fetch_files, store_files
from sidespin.storage.feature_cache import checked_path
from sidespin_models.interface import Example, TrainingData

if TYPE_CHECKING:
    from sidespin.interface.samples import Sample
    from sidespin_models.training.context import TrainContext

CHECKPOINTS = "runs/checkpoints/"
_SECONDS_BETWEEN_CURVES = 2


def fits_of(run: RunContext) -> tuple[FitName, ...]:
    """A `split` column is there to reproduce a benchmark, so its test rows are never trained on."""
    by_column = run.pinned.split.use_column and any("split" in s.details for s in run.selection.samples)
    return ("measured", "refit") if run.pinned.split.refit and not by_column else ("measured",)


def samples_of(run: RunContext, fit: FitName) -> tuple[list[Sample], list[Sample]]:
    """What a fit trains on, and what it is tuned on."""
    split = run.split_record.split
    return (
        (split.train, split.validation)
        if fit == "measured"
        else (split.train + split.validation + split.test, [])
    )


def training_data(run: RunContext, fit: FitName) -> TrainingData:
    train, validation = (
        [
            Example(
                checked_path(run.store, name), sample.targets, sample.details, sample.competition, sample.date
            )
            for name, sample in zip(feature_keys(run.recipe, samples), samples, strict=True)
        ]
        for samples in samples_of(run, fit)
    )
    return TrainingData(train, validation)


def member_name(run: RunContext, fit: FitName, member: str) -> str:
    return f"{run.training_key}/{fit}/{member}"


def fetch_member(run: RunContext, name: str, folder: Path) -> Path | None:
    """A finished member's files; None if it is not finished, or is damaged and must be trained again."""
    member = TrainedMember.find(run.store, name)
    try:
        return fetch_files(run.store, member.files, folder) if member else None
    except DamagedBlob:
        run.store.delete(TrainedMember.key(name))
        return None


def train_member(
    run: RunContext, fit: FitName, member: str, data: TrainingData, session: TrainContext, out: Path
) -> None:
    """Every worker of the session calls this; its leader alone writes to the store."""
    name = member_name(run, fit, member)
    journal = Checkpointer(run, name)
    session = replace(
        session,
        checkpoint=journal.checkpoint(),
        save=journal.save,
        log=journal.log,
        checkpoint_seconds=run.plan.compute.checkpoint_seconds,
    )
    out.mkdir(parents=True, exist_ok=True)
    run.sport.family.train(member, run.recipe, data, session, out)
    if session.is_rank_zero:
        journal.save_curve()
        TrainedMember(files=store_files(run.store, out)).create(run.store, name)
        run.store.delete(CHECKPOINTS + name)


class Checkpointer:
    """A member's checkpoint and learning curve. A checkpoint starts with the SHA-256 of the rest."""

    def __init__(self, run: RunContext, name: str) -> None:
        self.store, self.name = run.store, name
        self.epochs = (MetricHistory.find(run.store, name) or MetricHistory()).epochs
        self.curve_saved = 0.0

    def checkpoint(self) -> bytes | None:
        stored = self.store.read(CHECKPOINTS + self.name) or b""
        return stored[32:] if stored[:32] == hashlib.sha256(stored[32:]).digest() else None

    def save(self, checkpoint: bytes) -> None:
        self.save_curve()
        self.store.write(CHECKPOINTS + self.name, hashlib.sha256(checkpoint).digest() + checkpoint)

    def log(self, epoch: int, figures: Mapping[str, float]) -> None:
        self.epochs[epoch] = dict(figures)
        if time.monotonic() - self.curve_saved > _SECONDS_BETWEEN_CURVES:
            self.save_curve()

    def save_curve(self) -> None:
        if self.epochs:
            MetricHistory(epochs=self.epochs).save(self.store, self.name)
        self.curve_saved = time.monotonic()
