"""Joins finished members into a bundle, and decides which of its fits is served."""

import datetime
import itertools
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import torch

from sidespin.inference.bundle import Bundle, BundleManifest, FitName
from sidespin.inference.smoke_test import write_smoke_test
from sidespin.interface.samples import Scored
from sidespin.runs.context import RunContext, feature_keys
from sidespin.runs.lineage import software
from sidespin.runs.records import MetricHistory, TrainedModel
from sidespin.storage.blobs import store_files
from sidespin.storage.feature_cache import read_features
from sidespin.training.answers import answers_for
from sidespin.training.members import fetch_member, member_name, samples_of
from sidespin_models.interface import TrainingData


class LostMember(Exception):
    """A finished member was found damaged. The restarted training makes it again."""


def commit_training(
    run: RunContext, members: Sequence[str], data_by_fit: Mapping[FitName, TrainingData], device: torch.device
) -> None:
    with tempfile.TemporaryDirectory(prefix="sidespin-") as scratch:
        folder, smoke_test = Path(scratch, "bundle"), Path(scratch, "probe")
        scored = {}
        for fit, data in data_by_fit.items():
            data = replace(data, measured=folder / "measured" if fit == "refit" else None)
            scored[fit] = _assemble(run, fit, members, data, device, folder / fit)
        served, because = _serve(run, scored)
        if served == "measured" and "refit" in scored:
            shutil.rmtree(folder / "refit")

        taught = {fit: itertools.chain(*samples_of(run, fit)) for fit in ("measured", served)}
        manifest = BundleManifest(
            sport=run.sport.name,
            kind=run.selection.kind,
            recipe=run.selection.recipe,
            features_revision=run.recipe.FEATURES_REVISION,
            served=served,
            seen={fit: [sample.footage(run.sport.span) for sample in taught[fit]] for fit in taught},
        )
        sample = run.split_record.split.test[0]
        features = read_features(run.store, feature_keys(run.recipe, [sample])[0])
        write_smoke_test(Bundle.write(folder, manifest), features, sample.details, smoke_test)

        curves = MetricHistory.names(run.store, f"{run.training_key}/")
        TrainedModel(
            plan=run.state.plan,
            selection=str(run.state.selection),
            split_key=run.split_key,
            bundle=store_files(run.store, folder),
            smoke_test=store_files(run.store, smoke_test),
            served=served,
            served_because=because,
            metrics=run.sport.metrics.compute(scored["measured"]),
            curves={name.partition("/")[2]: MetricHistory.load(run.store, name) for name in curves},
            software=software() | {"device": device.type},
            finished=datetime.datetime.now(datetime.UTC),
        ).create(run.store, run.training_key)


def _assemble(
    run: RunContext, fit: FitName, members: Sequence[str], data: TrainingData, device: torch.device, out: Path
) -> Scored:
    """Write one fit, and score it on the test set."""
    family, test = run.sport.family, run.split_record.split.test
    with tempfile.TemporaryDirectory(prefix="sidespin-") as scratch:
        folders = {}
        for member in members:
            if (folder := fetch_member(run, member_name(run, fit, member), Path(scratch, member))) is None:
                raise LostMember(member)
            folders[member] = folder
        out.mkdir(parents=True)
        family.assemble(folders, run.recipe, data, device, out)
    return Scored(test, answers_for(run.store, family.load(out, run.recipe, device), run.recipe, test))


def _serve(run: RunContext, scored: Mapping[FitName, Scored]) -> tuple[FitName, str]:
    """The refit has seen the test set, so doing worse there than the measured fit means it went wrong."""
    if "refit" not in scored:
        return "measured", "No refit was made, because of a split column or the settings."
    measured, refit = (run.sport.metrics.losses(scored[fit]).mean() for fit in ("measured", "refit"))
    if refit <= measured:
        return (
            "refit",
            "The refit on all data is served. It has seen the test set, so it cannot be measured there.",
        )
    return "measured", (
        "The measured fit is served. The refit on all data was dropped: although it trained on the test "
        f"set, its loss there is {refit:.3g} against {measured:.3g}."
    )
