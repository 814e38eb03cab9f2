"""Joins finished members into a bundle, and decides which of its fits is served."""

import datetime
import itertools
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import torch

from sidespin.bundle import Bundle, FitName, Manifest
from sidespin.lineage import software
from sidespin.probe import write_probe
from sidespin.samples import Scored
from sidespin.steps.records import Curve, Training
from sidespin.steps.run import Run, feature_names
from sidespin.storage.features import read_features
from sidespin.storage.trees import store_tree
from sidespin.training.answers import answers_for
from sidespin.training.members import fetch_member, member_name, samples_of
from sidespin_models.interface import TrainingData


class LostMember(Exception):
    """A finished member was found damaged. The restarted training makes it again."""


def commit_training(
    run: Run, members: Sequence[str], lessons: Mapping[FitName, TrainingData], device: torch.device
) -> None:
    with tempfile.TemporaryDirectory(prefix="sidespin-") as scratch:
        folder, probe = Path(scratch, "bundle"), Path(scratch, "probe")
        scored = {}
        for fit, lesson in lessons.items():
            lesson = replace(lesson, measured=folder / "measured" if fit == "refit" else None)
            scored[fit] = _assemble(run, fit, members, lesson, device, folder / fit)
        served, because = _serve(run, scored)
        if served == "measured" and "refit" in scored:
            shutil.rmtree(folder / "refit")

        taught = {fit: itertools.chain(*samples_of(run, fit)) for fit in ("measured", served)}
        manifest = Manifest(
            sport=run.sport.name,
            kind=run.selection.kind,
            recipe=run.selection.recipe,
            features_revision=run.recipe.FEATURES_REVISION,
            served=served,
            seen={fit: [sample.footage(run.sport.span) for sample in taught[fit]] for fit in taught},
        )
        sample = run.partition.split.test[0]
        features = read_features(run.store, feature_names(run.recipe, [sample])[0])
        write_probe(Bundle.write(folder, manifest), features, sample.details, probe)

        curves = Curve.names(run.store, f"{run.training_name}/")
        Training(
            plan=run.ticket.plan,
            selection=str(run.ticket.selection),
            partition=run.partition_name,
            bundle=store_tree(run.store, folder),
            probe=store_tree(run.store, probe),
            served=served,
            served_because=because,
            metrics=run.sport.scoring().metrics(scored["measured"]),
            curves={name.partition("/")[2]: Curve.load(run.store, name) for name in curves},
            software=software() | {"device": device.type},
            finished=datetime.datetime.now(datetime.UTC),
        ).create(run.store, run.training_name)


def _assemble(
    run: Run, fit: FitName, members: Sequence[str], lesson: TrainingData, device: torch.device, out: Path
) -> Scored:
    """Write one fit, and score it on the test set."""
    family, test = run.sport.family(), run.partition.split.test
    with tempfile.TemporaryDirectory(prefix="sidespin-") as scratch:
        folders = {}
        for member in members:
            if (folder := fetch_member(run, member_name(run, fit, member), Path(scratch, member))) is None:
                raise LostMember(member)
            folders[member] = folder
        out.mkdir(parents=True)
        family.assemble(folders, run.recipe, lesson, device, out)
    return Scored(test, answers_for(run.store, family.load(out, run.recipe, device), run.recipe, test))


def _serve(run: Run, scored: Mapping[FitName, Scored]) -> tuple[FitName, str]:
    """The refit has seen the test set, so doing worse there than the measured fit means it went wrong."""
    if "refit" not in scored:
        return "measured", "No refit was made, because of a split column or the settings."
    measured, refit = (run.sport.scoring().losses(scored[fit]).mean() for fit in ("measured", "refit"))
    if refit <= measured:
        return (
            "refit",
            "The refit on all data is served. It has seen the test set, so it cannot be measured there.",
        )
    return "measured", (
        "The measured fit is served. The refit on all data was dropped: although it trained on the test "
        f"set, its loss there is {refit:.3g} against {measured:.3g}."
    )
