"""Trains one member, resuming from its checkpoint in the store and committing it when it is finished."""

import shutil
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sidespin.evaluation.splits import follows_column, marked
from sidespin.hashing import file_hash
from sidespin.inference.bundle import FitName
from sidespin.interface.samples import Sample
from sidespin.runs.context import RunContext
from sidespin.runs.records import CHECKPOINTS, MetricHistory, TrainedMember
from sidespin.storage.blobs import DamagedBlob, fetch_files, store_files
from sidespin.storage.feature_cache import checked_path
from sidespin.storage.keys import feature_keys
from sidespin_models.gpu.checks import record, recorded
from sidespin_models.interface import TrainingData
from sidespin_models.training.context import TrainContext

_SECONDS_BETWEEN_CURVES = 2
_CHECKSUM_BYTES = 32


def fits_of(run: RunContext) -> tuple[FitName, ...]:
    """A `split` column is there to reproduce a benchmark, so its test rows are never trained on."""
    by_column = follows_column(run.selection.samples, run.pinned.split)
    return ("measured", "refit") if run.pinned.split.refit and not by_column else ("measured",)


def samples_of(run: RunContext, fit: FitName) -> tuple[list[Sample], list[Sample]]:
    """What a fit trains on, and what it is tuned on."""
    split = run.split_record.split
    if fit == "measured":
        return split.train, split.validation
    return [sample for sample in split.samples if marked(sample, run.pinned.split) != "test"], []


def training_data(run: RunContext, fit: FitName) -> TrainingData:
    train, validation = (
        [
            run.sport.example(sample, checked_path(run.store, name))
            for name, sample in zip(feature_keys(run.recipe, samples), samples, strict=True)
        ]
        for samples in samples_of(run, fit)
    )
    return TrainingData(train, validation)


def member_name(run: RunContext, fit: FitName, member: str) -> str:
    return f"{run.training_key}/{fit}/{member}"


def fetch_member(run: RunContext, fit: FitName, member: str, folder: Path) -> Path:
    name = member_name(run, fit, member)
    try:
        return fetch_files(run.store, TrainedMember.load(run.store, name).files, folder)
    except DamagedBlob as error:
        raise DamagedBlob(f"The weights of {name} are damaged. Run again, which trains them anew.") from error


def finish_member(
    run: RunContext, member: str, fits: Sequence[FitName], train: Callable[[FitName], None]
) -> None:
    """Have each of these fits trained in turn, unless it is already there and intact."""
    for fit in fits:
        name = member_name(run, fit, member)
        if found := TrainedMember.find(run.store, name):
            with tempfile.TemporaryDirectory(prefix="sidespin-") as scratch, suppress(DamagedBlob):
                fetch_files(run.store, found.files, Path(scratch))
                continue
            run.store.delete(TrainedMember.key(name))
        train(fit)
        run.store.delete(CHECKPOINTS + name)


def train_fit(run: RunContext, member: str, context: TrainContext, fit: FitName) -> None:
    """Every worker of the context calls this. Rank 0 alone writes the member and its checkpoints."""
    name = member_name(run, fit, member)
    checkpointer = Checkpointer(run, name)
    with tempfile.TemporaryDirectory(prefix="sidespin-") as scratch:
        context = replace(
            context,
            checkpoint=checkpointer.fetch(Path(scratch, "checkpoint")),
            save=checkpointer.save,
            log=checkpointer.log,
            checkpoint_seconds=run.plan.compute.checkpoint_seconds,
        )
        data, out = training_data(run, fit), Path(scratch, "out")
        if fit == "refit" and run.recipe.refit_waits():
            data = replace(data, measured=fetch_member(run, "measured", member, Path(scratch, "measured")))
        out.mkdir()
        run.sport.family.train(member, run.recipe, data, context, out)
        if context.is_rank_zero:
            checkpointer.save_curve()
            TrainedMember(files=store_files(run.store, out)).create(run.store, name)
        elif checks := recorded():
            MetricHistory(checks=checks).save(run.store, f"{name}/worker-{context.rank}")


class Checkpointer:
    """A member's checkpoint and learning curve. A checkpoint starts with the SHA-256 of the rest."""

    def __init__(self, run: RunContext, name: str) -> None:
        self.store, self.name = run.store, name
        earlier = MetricHistory.find(run.store, name) or MetricHistory()
        self.epochs = earlier.epochs
        record(earlier.checks)
        self.curve_saved = 0.0

    def fetch(self, path: Path) -> Path | None:
        """Put the last checkpoint there, if there is an intact one. It may be too large to hold in memory."""
        if not self.store.exists(CHECKPOINTS + self.name):
            return None
        with self.store.local_copy(CHECKPOINTS + self.name) as stored, stored.open("rb") as source:
            checksum = source.read(_CHECKSUM_BYTES)
            with path.open("wb") as target:
                shutil.copyfileobj(source, target)
        return path if checksum == bytes.fromhex(file_hash(path)) else None

    def save(self, checkpoint: Path) -> None:
        self.save_curve()
        with tempfile.NamedTemporaryFile(prefix="sidespin-") as target, checkpoint.open("rb") as source:
            target.write(bytes.fromhex(file_hash(checkpoint)))
            shutil.copyfileobj(source, target)
            target.flush()
            self.store.upload(CHECKPOINTS + self.name, Path(target.name))

    def log(self, epoch: int, metrics: Mapping[str, float]) -> None:
        self.epochs[epoch] = dict(metrics)
        if time.monotonic() - self.curve_saved > _SECONDS_BETWEEN_CURVES:
            self.save_curve()

    def save_curve(self) -> None:
        if self.epochs:
            MetricHistory(epochs=self.epochs, checks=recorded()).save(self.store, self.name)
        self.curve_saved = time.monotonic()
