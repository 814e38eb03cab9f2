"""The check before a version goes live: MLflow's copy is the judged one, and answers a real input."""

import tempfile
from contextlib import ExitStack
from pathlib import Path, PurePosixPath

import yaml

from sidespin.data.dvc import object_key
from sidespin.hashing import digest
from sidespin.inference.smoke_test import RealInput, run_smoke_test
from sidespin.registry.ledger import Ledger
from sidespin.registry.tracking import Registry
from sidespin.runs.records import Selection, SplitRecord, TrainedModel
from sidespin.settings import Settings
from sidespin.sports import sport_named
from sidespin.storage import open_store
from sidespin.storage.base import Store
from sidespin.storage.blobs import fetch_files, hash_files
from sidespin_models.errors import InputError

_BUNDLE = "data/bundle"
_FLAVOR = {"loader_module": "sidespin.registry.pyfunc", "data": _BUNDLE, "code": None}


def verify(settings: Settings, sport: str, ledger: Ledger, version: int) -> None:
    """Raise unless MLflow's copy of the version has the weights that were judged, and gives their answers."""
    store, candidate = open_store(settings.store), ledger.candidate(version)
    training = TrainedModel.load(store, candidate.training)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sidespin-")))
        model = Registry(settings, sport).download_model(version, scratch)
        if digest(hash_files(model / _BUNDLE)) != candidate.bundle or not _has_our_loader(model):
            raise InputError(
                f"The files of {sport} version {version} in MLflow are not the ones that were judged: they "
                f"are missing, their hash differs, or they name another loader. Delete sidespin-{sport} "
                f"there, and restore it from the store with `sidespin republish {sport}`."
            )
        smoke_test = fetch_files(store, training.smoke_test, scratch / "smoke-test")
        run_smoke_test(model / _BUNDLE, smoke_test, _real_input(store, sport, training, model, stack))


def _has_our_loader(model: Path) -> bool:
    """Loading runs whatever code the model names."""
    try:
        flavor = yaml.safe_load((model / "MLmodel").read_bytes())["flavors"]["python_function"]
        return all(flavor.get(key) == value for key, value in _FLAVOR.items())
    except (FileNotFoundError, yaml.YAMLError, LookupError, TypeError, AttributeError):
        return False


def _real_input(store: Store, sport: str, training: TrainedModel, model: Path, stack: ExitStack) -> RealInput:
    """Put the files of the smoke test's sample beside the model. If the split is lost, any sample does."""
    record = SplitRecord.find(store, training.split_key)
    sample = (record.split.test if record else Selection.load(store, training.selection).samples)[0]
    endings = {"video": PurePosixPath(sample.video).suffix, **sport_named(sport).sidecars}
    paths = {role: model.with_name(f"input{endings[role]}") for role in sample.files}
    for role, md5 in sample.files.items():
        paths[role].symlink_to(stack.enter_context(store.local_copy(object_key(md5))))
    row = {"video": str(paths["video"]), **sample.cut, **sample.details}
    return RealInput(model=model, row=row, recorded=record is not None)
