"""The MLflow model: a bundle as data, and this module of the installed package as its loader."""

import warnings
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import pandas as pd
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, Schema
from mlflow.types.schema import AnyType

from sidespin.inference.bundle import Bundle
from sidespin.inference.predictor import Predictor, as_json, file_request
from sidespin.runs.lineage import library_versions
from sidespin_models.interface import Json

_TYPES = {"number": "double", "time": "double", "integer": "long"}


def save_model(bundle: Path, lineage: dict[str, str], out: Path) -> None:
    columns = Bundle.open(bundle).sport.labels.COLUMNS
    inputs = [
        ColSpec(_TYPES.get(column.kind, "string"), column.name, required=column.role == "file")
        for column in columns
        if column.role != "target"
    ]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*input example")  # An example would have to be a video.
        mlflow.pyfunc.save_model(
            str(out),
            loader_module=__name__,
            data_path=str(bundle),
            mlflow_model=Model(),
            signature=ModelSignature(Schema(inputs), Schema([ColSpec(AnyType())])),
            # sidespin itself is left out: MLflow would ask a package index for it.
            pip_requirements=[
                f"{name}=={version.partition('+')[0]}" for name, version in library_versions().items()
            ],
            metadata=lineage,
        )


class Shim:
    """Takes a table with a `video` column of paths, and answers as `sidespin predict --json` does."""

    def __init__(self, bundle: Bundle) -> None:
        self.predictor = Predictor(bundle)

    def predict(self, model_input: pd.DataFrame, params: Json | None = None) -> list[Json]:
        rows = [
            {key: value for key, value in row.items() if pd.notna(value)}
            for row in model_input.to_dict("records")
        ]
        requests = [file_request(self.predictor.bundle.sport, row) for row in rows]
        return [as_json(predicted) for predicted in self.predictor.predict(requests)]


def _load_pyfunc(data_path: str) -> Any:
    """MLflow calls this by name."""
    return Shim(Bundle.open(Path(data_path)))
