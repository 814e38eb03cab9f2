"""Joins finished members into a bundle."""

import datetime
import itertools
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import torch

from sidespin.evaluation.gate import served_fit
from sidespin.inference.bundle import Bundle, BundleManifest, FitName
from sidespin.inference.smoke_test import write_smoke_test
from sidespin.interface.samples import Scored
from sidespin.runs.context import RunContext
from sidespin.runs.lineage import software
from sidespin.runs.records import MetricHistory, TrainedModel
from sidespin.storage.blobs import store_files
from sidespin.storage.feature_cache import fast_paths_of, read_features
from sidespin.storage.keys import feature_keys
from sidespin.training.members import fetch_member, fits_of, samples_of, training_data
from sidespin_models.gpu.checks import summarise


def commit_training(run: RunContext, members: Sequence[str], device: torch.device) -> None:
    with tempfile.TemporaryDirectory(prefix="sidespin-") as scratch:
        folder, smoke_test = Path(scratch, "bundle"), Path(scratch, "smoke-test")
        scored = {fit: _assemble(run, fit, members, device, folder) for fit in fits_of(run)}
        losses = run.sport.metrics.losses
        served, because = served_fit({fit: losses(each).mean() for fit, each in scored.items()})
        if served == "measured" and "refit" in scored:
            shutil.rmtree(folder / "refit")

        learnt = {fit: itertools.chain(*samples_of(run, fit)) for fit in ("measured", served)}
        manifest = BundleManifest(
            sport=run.sport.name,
            kind=run.selection.kind,
            recipe=run.selection.recipe,
            served=served,
            seen={fit: [sample.footage(run.sport.span) for sample in learnt[fit]] for fit in learnt},
        )
        sample = run.split_record.split.test[0]
        features = read_features(run.store, feature_keys(run.recipe, [sample])[0])
        write_smoke_test(Bundle.write(folder, manifest), features, sample.details, smoke_test)

        names = MetricHistory.names(run.store, f"{run.training_key}/")
        histories = {name.partition("/")[2]: MetricHistory.load(run.store, name) for name in names}
        TrainedModel(
            plan=run.state.plan,
            selection=str(run.state.selection),
            split_key=run.split_key,
            bundle=store_files(run.store, folder),
            smoke_test=store_files(run.store, smoke_test),
            served=served,
            served_because=because,
            metrics=run.sport.metrics.compute(scored["measured"]),
            curves={name: history for name, history in histories.items() if history.epochs},
            software=software() | {"device": device.type} | _fast_paths(run, histories.values(), device),
            finished=datetime.datetime.now(datetime.UTC),
        ).create(run.store, run.training_key)


def _fast_paths(run: RunContext, histories: Iterable[MetricHistory], device: torch.device) -> dict[str, str]:
    """For the lineage: which served, or failed their check, in extracting the features and in training."""
    tried = set(summarise(check for history in histories for check in history.checks))
    for name in feature_keys(run.recipe, run.split_record.split.samples):
        tried.update(fast_paths_of(run.store, name))
    if tried or device.type == "cuda":
        return {"fast_paths": "; ".join(sorted(tried)) or "none"}
    return {}


def _assemble(
    run: RunContext, fit: FitName, members: Sequence[str], device: torch.device, bundle: Path
) -> list[Scored]:
    """Write one fit into the bundle's folder, and score it on the test set."""
    family, out = run.sport.family, bundle / fit
    data = replace(training_data(run, fit), measured=bundle / "measured" if fit == "refit" else None)
    out.mkdir(parents=True)
    with tempfile.TemporaryDirectory(prefix="sidespin-") as scratch:
        folders = {member: fetch_member(run, fit, member, Path(scratch, member)) for member in members}
        family.assemble(folders, run.recipe, data, device, out)
    return run.predict(family.load(out, run.recipe, device), run.recipe, run.split_record.split.test)
