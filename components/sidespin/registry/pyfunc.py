"""The loader of every registered MLflow model. Their files name this module, so it must never move."""

import os
from pathlib import Path

import pandas as pd
from mlflow.exceptions import MlflowException

from sidespin.inference.bundle import VERSION_FILE, Bundle
from sidespin.inference.predictor import Predictor
from sidespin.inference.requests import file_request
from sidespin_models.encoders.weights import NEAR
from sidespin_models.errors import SidespinError
from sidespin_models.interface import Json


class PyfuncModel:
    """Takes a table with a `video` column of paths, and answers as `sidespin predict --json` does."""

    def __init__(self, bundle: Bundle) -> None:
        self.predictor = Predictor(bundle)

    def predict(self, model_input: pd.DataFrame, params: Json | None = None) -> list[Json]:
        sport = self.predictor.bundle.sport
        force = bool((params or {}).get("force"))
        try:
            requests = [file_request(sport, row.dropna().to_dict()) for _, row in model_input.iterrows()]
            return [predicted.as_json() for predicted in self.predictor.predict(requests, force)]
        except SidespinError as error:
            # MLflow's server would replace the message of any other exception, and blame the input.
            raise MlflowException(str(error)) from error


def _load_pyfunc(data_path: str) -> PyfuncModel:
    """MLflow calls this by name."""
    os.environ.setdefault(NEAR, str(Path(data_path).resolve()))  # A SQLite registry lies in its workspace.
    file = Path(data_path).with_name(VERSION_FILE)
    return PyfuncModel(Bundle.open(Path(data_path), int(file.read_text()) if file.exists() else None))
