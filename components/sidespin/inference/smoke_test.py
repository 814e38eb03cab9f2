"""Proves that a bundle, loaded in a fresh process, gives the answer that it gave when it was trained."""

import atexit
import gc
import json
import math
import subprocess
import sys
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from safetensors.numpy import load_file, save_file

from sidespin.forking import python_command
from sidespin.inference.bundle import Bundle
from sidespin_models.errors import InfrastructureError
from sidespin_models.interface import Features, Json, Model
from sidespin_models.recipe import VIDEO

_RECORD = "probe.json"
_EXCERPT_SECONDS = 15
_TOLERANCE = 0.02
"""Processors differ in whether they use bfloat16."""
_EXTRACTION_TOLERANCE = 0.1
"""The recorded features may also come from another decoder, and from a GPU."""


class BrokenModel(InfrastructureError):
    """A bundle does not load, or gives other answers than it did."""


class RealInput(BaseModel, frozen=True):
    """A sample's files, to be scored through an MLflow model."""

    model: Path
    row: Json
    recorded: bool
    """Whether it is the sample whose answer was recorded."""


def write_smoke_test(bundle: Bundle, features: Features, details: Json, folder: Path) -> None:
    folder.mkdir()
    save_file(features, folder / "features.safetensors")
    smoke_test = {"details": details, "answer": _answer(bundle, _on_cpu(bundle), features, details)}
    (folder / _RECORD).write_text(json.dumps(smoke_test))


def run_smoke_test(bundle: Path, smoke_test: Path, real_input: RealInput | None = None) -> None:
    """With `real_input`, the bundle lies in an MLflow model, whose loader must also answer that."""
    command = [*python_command(), "-m", __name__, str(bundle), str(smoke_test)]
    command += [real_input.model_dump_json()] if real_input else []
    finished = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if finished.returncode:
        cause = (finished.stderr.strip() or f"exit status {finished.returncode}").splitlines()[-1]
        raise BrokenModel(
            f"The model does not load and reproduce its outputs in a fresh process: {cause} "
            "Check that this machine has its encoders, and the sidespin and libraries named in its lineage."
        )


def gives_recorded_answer(bundle: Bundle, model: Model, smoke_test: Path) -> bool:
    """`model` is the bundle's served fit, loaded in this process."""
    recorded = json.loads((smoke_test / _RECORD).read_text())
    answer = _answer(bundle, model, load_file(smoke_test / "features.safetensors"), recorded["details"])
    return _agrees(recorded["answer"], answer)


def _on_cpu(bundle: Bundle) -> Model:
    import torch

    return bundle.load(bundle.manifest.served, torch.device("cpu"))


def _answer(bundle: Bundle, model: Model, features: Features, details: Json) -> Json:
    return model.predict([(features, bundle.sport.details(**details))])[0].model_dump()


def _served_answer(model: Path, row: Json) -> Json:
    """The answer that a consumer of the MLflow model gets."""
    import mlflow.pyfunc
    import pandas as pd
    from mlflow.types import ParamSchema, ParamSpec

    loaded = mlflow.pyfunc.load_model(str(model), suppress_warnings=True)
    # The input need not look like the sport. The signatures that 0.1.0 wrote lack the parameter for that.
    loaded.metadata.signature.params = ParamSchema([ParamSpec("force", "boolean", False)])
    return loaded.predict(pd.DataFrame([row]), params={"force": True})[0]


def _excerpt(bundle: Bundle, row: Json) -> Json:
    """The cut that shortens a long video, which could take many minutes without a GPU; or nothing."""
    from sidespin_models.media.inspection import inspect_files

    start, end = bundle.sport.span
    if bundle.sport.footage.unit != "seconds" or bundle.manifest.kind != VIDEO:
        return {}
    first = row.get(start, 0)
    last = row.get(end) or inspect_files([(Path(row["video"]), "video")])[0].seconds
    return {start: first, end: first + _EXCERPT_SECONDS} if last - first > _EXCERPT_SECONDS else {}


def _agrees(expected: Any, found: Any, tolerance: float = _TOLERANCE) -> bool:
    """Compares numbers alone: a label may flip on a tie, and a later release may reword or add things."""
    if isinstance(expected, dict):
        compared = expected.keys() - {"warnings"}
        return all(key in found and _agrees(expected[key], found[key], tolerance) for key in compared)
    if isinstance(expected, list):
        pairs = zip(expected, found, strict=False)
        return len(expected) == len(found) and all(_agrees(*pair, tolerance) for pair in pairs)
    return not isinstance(expected, float) or math.isclose(
        expected, found, rel_tol=tolerance, abs_tol=tolerance
    )


def _main(bundle_folder: str, folder: str, real_input: str | None = None) -> None:
    bundle, smoke_test = Bundle.open(Path(bundle_folder)), json.loads(Path(folder, _RECORD).read_text())
    if not gives_recorded_answer(bundle, _on_cpu(bundle), Path(folder)):
        sys.exit("its answer differs from the recorded one.")
    if real_input is None:
        return
    given = RealInput.model_validate_json(real_input)
    excerpt = _excerpt(bundle, given.row)
    served = _served_answer(given.model, given.row | excerpt)
    if served.get("error"):
        sys.exit(f"through MLflow, it does not answer one of its own samples. {served['error']}")
    totals = {key: value for key, value in smoke_test["answer"].items() if not isinstance(value, list)}
    if given.recorded and not excerpt and not _agrees(totals, served, _EXTRACTION_TOLERANCE):
        sys.exit("through MLflow, its answer differs from the recorded one.")


if __name__ == "__main__":
    gc.disable()  # The process is brief, and searching the libraries' many objects would only slow it.
    atexit.register(gc.freeze)
    _main(*sys.argv[1:])
