"""Proves that a bundle, loaded in a fresh process, gives the answer that it gave when it was trained."""

import json
import math
import subprocess
import sys
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file, save_file

from sidespin.inference.bundle import Bundle, local_device
from sidespin_models.errors import InfrastructureError
from sidespin_models.interface import Features, Json

_RECORD = "probe.json"
_TOLERANCE = 0.02
"""Processors differ in whether they use bfloat16."""


class BrokenModel(InfrastructureError):
    """A bundle does not load, or gives other answers than it did."""


def write_smoke_test(bundle: Bundle, features: Features, details: Json, folder: Path) -> None:
    folder.mkdir()
    save_file(features, folder / "features.safetensors")
    smoke_test = {"details": details, "answer": _answer(bundle, features, details)}
    (folder / _RECORD).write_text(json.dumps(smoke_test))


def run_smoke_test(bundle: Path, smoke_test: Path) -> None:
    command = [sys.executable, "-P", "-m", __name__, str(bundle), str(smoke_test)]
    finished = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if finished.returncode:
        cause = (finished.stderr.strip() or f"exit status {finished.returncode}").splitlines()[-1]
        raise BrokenModel(
            f"The model does not load and reproduce its outputs in a fresh process: {cause} "
            "Check that this machine has the sidespin and libraries named in its lineage."
        )


def _answer(bundle: Bundle, features: Features, details: Json) -> Json:
    model = bundle.load(bundle.manifest.served, local_device("cpu"))
    return model.predict([(features, bundle.sport.details(**details))])[0].model_dump()


def _agrees(expected: Any, found: Any) -> bool:
    """Compares numbers alone: a label may flip on a tie, and a later release may reword or add things."""
    if isinstance(expected, dict):
        compared = expected.keys() - {"warnings"}
        return all(key in found and _agrees(expected[key], found[key]) for key in compared)
    if isinstance(expected, list):
        return len(expected) == len(found) and all(map(_agrees, expected, found))
    return not isinstance(expected, float) or math.isclose(
        expected, found, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE
    )


def _main(bundle: Path, folder: Path) -> None:
    smoke_test = json.loads((folder / _RECORD).read_text())
    answer = _answer(Bundle.open(bundle), load_file(folder / "features.safetensors"), smoke_test["details"])
    if not _agrees(smoke_test["answer"], answer):
        sys.exit("its answer differs from the recorded one.")


if __name__ == "__main__":
    _main(Path(sys.argv[1]), Path(sys.argv[2]))
