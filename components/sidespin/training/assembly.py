"""Joins finished members into a bundle."""

import datetime
import itertools
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import torch

from sidespin.evaluation.gate import served_fit
from sidespin.inference.bundle import Bundle, BundleManifest, FitName
from sidespin.inference.smoke_test import write_smoke_test
from sidespin.runs.context import RunContext
from sidespin.runs.lineage import shared_model_bytes, software
from sidespin.runs.records import MetricHistory, TrainedModel
from sidespin.storage.blobs import store_files
from sidespin.storage.feature_cache import fast_paths_of, read_features
from sidespin.storage.keys import feature_keys
from sidespin.training.members import fetch_member, fits_of, samples_of, training_data
from sidespin_models.gpu.checks import summarise
from sidespin_models.interface import Model
from sidespin_models.recipe import ModelFile, sections_in

SHARED_SAMPLES = 100
"""The fits are compared on this many of the newest samples that both have learnt."""


def commit_training(run: RunContext, members: Sequence[str], device: torch.device) -> None:
    with tempfile.TemporaryDirectory(prefix="sidespin-") as scratch:
        folder, smoke_test = Path(scratch, "bundle"), Path(scratch, "smoke-test")
        models = {fit: _assemble(run, fit, members, device, folder) for fit in fits_of(run)}
        scored = run.predict(models["measured"], run.recipe, run.split_record.split.test)
        served, because = _served(run, models)
        if served == "measured" and "refit" in models:
            shutil.rmtree(folder / "refit")

        learnt = {fit: itertools.chain(*samples_of(run, fit)) for fit in ("measured", served)}
        manifest = BundleManifest(
            sport=run.sport.name,
            kind=run.selection.kind,
            recipe=run.selection.recipe,
            served=served,
            seen={fit: [sample.footage(run.sport.span) for sample in learnt[fit]] for fit in learnt},
        )
        for file in sections_in(run.recipe, ModelFile):
            (folder / file.name).write_bytes(shared_model_bytes(run.store, file))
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
            metrics=run.sport.metrics.compute(scored),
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
) -> Model:
    """Write one fit into the bundle's folder, and load it."""
    family, out = run.sport.family, bundle / fit
    data = replace(training_data(run, fit), measured=bundle / "measured" if fit == "refit" else None)
    out.mkdir(parents=True)
    with tempfile.TemporaryDirectory(prefix="sidespin-") as scratch:
        folders = {member: fetch_member(run, fit, member, Path(scratch, member)) for member in members}
        family.assemble(folders, run.recipe, data, device, out)
    return family.load(out, run.recipe, device)


def _served(run: RunContext, models: Mapping[FitName, Model]) -> tuple[FitName, str]:
    train, losses = run.split_record.split.train, run.sport.metrics.losses
    shared = train[-SHARED_SAMPLES:]
    found = {fit: losses(run.predict(model, run.recipe, shared)).mean() for fit, model in models.items()}
    blind = losses(run.sport.scored(shared, run.sport.baseline(train, shared))).mean()
    return served_fit(found["measured"], found.get("refit"), blind)
