"""A registry that is a folder: `mlflow.db`, and the models' files under `artifacts`.

MLflow records where files lie as absolute addresses, and has no call that changes them. In a workspace that
has been moved it would find no model, and in a copy it would read and write the original's. So the
addresses are rewritten in MLflow's own tables, before anything else uses them.
"""

import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from mlflow import MlflowClient

from sidespin.storage.local import LocalStore

DATABASE = "mlflow.db"

_ADDRESSES = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def artifact_root(registry: str) -> str:
    return Path(registry, "artifacts").as_uri()


def create_database(folder: Path) -> None:
    """It appears whole, so that readers need no lock, and a kill leaves no half-made tables."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
        draft = f"sqlite:///{scratch}/{DATABASE}"
        MlflowClient(draft, draft).search_registered_models(max_results=1)
        LocalStore(folder).create(DATABASE, Path(scratch, DATABASE).read_bytes())


def follow_move(registry: str) -> None:
    """sidespin's experiments tell where the registry lay when it was last used."""
    here = artifact_root(registry)
    with closing(sqlite3.connect(Path(registry, DATABASE), timeout=30)) as database:
        ours = "SELECT DISTINCT artifact_location FROM experiments WHERE name LIKE 'sidespin-%'"
        for (there,) in database.execute(f"{ours} AND artifact_location != ?", (here,)).fetchall():
            relocate(database, there, here)


def relocate(database: sqlite3.Connection, there: str, here: str) -> None:
    """One transaction, so that no reader sees the addresses half changed."""
    with database:
        for table, column in _ADDRESSES:
            database.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (there, here))
