"""The hashes that name things in the store."""

import hashlib
import json
from pathlib import Path

from pydantic_core import to_jsonable_python


def digest(*parts: object) -> str:
    """A hash of plain values and pydantic models, whatever the order of their keys."""
    text = json.dumps(to_jsonable_python(parts), sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def file_hash(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False)).hexdigest()
