"""Lets a SQLite registry follow its workspace when that is moved or copied.

MLflow records where artifacts lie as absolute URIs, and has no call to change them.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def artifact_root(registry: str) -> str:
    return Path(registry, "artifacts").as_uri()


def follow_move(registry: str) -> None:
    here = artifact_root(registry)
    with closing(sqlite3.connect(Path(registry, "mlflow.db"), timeout=30)) as database:
        ours = "SELECT DISTINCT artifact_location FROM experiments WHERE name LIKE 'sidespin-%'"
        for (there,) in database.execute(f"{ours} AND artifact_location != ?", (here,)).fetchall():
            relocate(database, there, here)


def relocate(database: sqlite3.Connection, there: str, here: str) -> None:
    with database:
        for table, column in _COLUMNS:
            database.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (there, here))
