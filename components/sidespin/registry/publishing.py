"""Copies trainings from the store into MLflow as model versions."""

import tempfile
import warnings
from pathlib import Path

import mlflow.pyfunc
from mlflow.models import Model

from sidespin.inference.bundle import Bundle
from sidespin.inference.smoke_test import run_smoke_test
from sidespin.progress import tracked
from sidespin.registry.experiment import TRAINING_KEY
from sidespin.registry.ownership import check_owner, claim, record_owner
from sidespin.registry.signature import signature_of
from sidespin.registry.tracking import Registry
from sidespin.runs.lineage import library_versions, lineage_of
from sidespin.runs.records import TrainedModel
from sidespin.settings import Settings
from sidespin.storage import open_store
from sidespin.storage.base import Store
from sidespin.storage.blobs import fetch_files
from sidespin_models.errors import InputError


def save_model(bundle: Path, lineage: dict[str, str], out: Path) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*input example")  # An example would have to be a video.
        mlflow.pyfunc.save_model(
            str(out),
            loader_module="sidespin.registry.pyfunc",
            data_path=str(bundle),
            mlflow_model=Model(),
            signature=signature_of(Bundle.open(bundle).sport),
            # sidespin itself is left out: MLflow would ask a package index for it.
            pip_requirements=[
                f"{name}=={version.partition('+')[0]}" for name, version in library_versions().items()
            ],
            metadata=lineage,
        )


def publish(store: Store, registry: Registry, name: str) -> int:
    """Create a version of a training, once its bundle has proved itself in a fresh process."""
    training, lineage = TrainedModel.load(store, name), lineage_of(store, name)
    with tempfile.TemporaryDirectory(prefix="sidespin-") as scratch:
        bundle = fetch_files(store, training.bundle, Path(scratch, "bundle"))
        run_smoke_test(bundle, fetch_files(store, training.smoke_test, Path(scratch, "smoke-test")))
        save_model(bundle, lineage, Path(scratch, "model"))
        run_id = registry.experiment.run_of(name)
        return registry.create_version(run_id, Path(scratch, "model"), {TRAINING_KEY: name})


def republish(settings: Settings, sport: str, take_over: bool = False) -> list[int]:
    """Give a new or emptied registry the ledger's versions, under their own numbers.

    With `take_over`, a copy or a backup of the store replaces the one that the registry has followed.
    """
    store, registry = open_store(settings.store), Registry(settings, sport)
    if take_over:
        claim(registry)
    (ledger, _), created = check_owner(registry), []
    for version, candidate in tracked(sorted(ledger.candidates.items()), "Publishing"):
        if version in registry.versions_of(candidate.training):
            registry.write_version(candidate.training, version)  # Those of 0.1.0 lack it.
            continue
        # MLflow only counts upwards, so a number that the ledger skips has to be used up.
        while (number := publish(store, registry, candidate.training)) < version:
            pass
        registry.delete_other_versions(candidate.training, keep=version)
        if number != version:
            raise InputError(
                f"MLflow has already used the number {version} of {registry.name}. Delete that registered "
                "model there, and republish again: the store holds every version."
            )
        registry.write_version(candidate.training, version)
        created.append(version)
    if registry.tags() is not None:
        if registry.champion() != ledger.champion:
            registry.set_champion(ledger.champion)
        record_owner(registry, ledger)
    return created
