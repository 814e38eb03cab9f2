"""Copies trainings from the store into MLflow as model versions."""

import tempfile
from pathlib import Path

from sidespin.hashing import digest
from sidespin.probe import check_probe
from sidespin.progress import tracked
from sidespin.registry.ledger import read_ledger
from sidespin.registry.pyfunc import save_model
from sidespin.registry.tracking import Registry
from sidespin.settings import Settings
from sidespin.steps.records import Plan, Selection, Training
from sidespin.storage import open_store
from sidespin.storage.store import Store
from sidespin.storage.trees import fetch_tree
from sidespin_models.errors import InputError


def lineage_of(store: Store, name: str) -> dict[str, str]:
    training = Training.load(store, name)
    selection = Selection.load(store, training.selection)
    return {
        "data_version": str(Plan.load(store, training.plan).data_version),
        "input_kind": selection.kind,
        "seed": str(selection.recipe["seed"]),
        "served_fit": training.served,
        "trained": f"{training.finished:%Y-%m-%d %H:%M} UTC",
        "training_key": name,
        "bundle_hash": digest(training.bundle),
        **training.software,
    }


def publish(store: Store, registry: Registry, name: str) -> int:
    """Create a version of a training, once its bundle has proved itself in a fresh process."""
    training, lineage = Training.load(store, name), lineage_of(store, name)
    with tempfile.TemporaryDirectory(prefix="sidespin-") as scratch:
        bundle = fetch_tree(store, training.bundle, Path(scratch, "bundle"))
        check_probe(bundle, fetch_tree(store, training.probe, Path(scratch, "probe")))
        save_model(bundle, lineage, Path(scratch, "model"))
        return registry.create_version(registry.run_of(name), Path(scratch, "model"), lineage)


def republish(settings: Settings, sport: str) -> list[int]:
    """Fill a new or emptied registry with the ledger's versions, under their own numbers."""
    store, registry = open_store(settings.store), Registry(settings, sport)
    ledger, created = read_ledger(store, sport), []
    for version, proposal in tracked(sorted(ledger.proposals.items()), "Publishing"):
        if version in registry.versions_of(proposal.training):
            continue
        # MLflow only counts upwards, so a number that the ledger skips has to be used up.
        while (number := publish(store, registry, proposal.training)) < version:
            pass
        registry.delete_other_versions(proposal.training, keep=version)
        if number != version:
            raise InputError(
                f"MLflow has already used the number {version} of {registry.name}. Delete that registered "
                "model there, and republish again: the store holds every version."
            )
        mlflow_run, report = registry.run_of(proposal.training), Path(proposal.report).name
        registry.log_metrics(mlflow_run, {0: proposal.metrics})
        registry.log_report(mlflow_run, report, store.read(proposal.report) or b"")
        url = registry.url_of(mlflow_run, f"reports/{report}")
        registry.show_verdict(version, proposal.verdict, proposal.judgement, "", url)
        created.append(version)
    if ledger.champion:
        registry.set_champion(ledger.champion)
    return created
