"""The retraining pipeline: steps, storage, gate, registry and report. Start with `sidespin.open`."""

from pathlib import Path
from typing import TYPE_CHECKING

import sidespin_models  # noqa: F401  (switches telemetry off before any library loads)

if TYPE_CHECKING:
    from sidespin.workspace import Workspace


def open(folder: str | Path | None = None) -> "Workspace":
    """Open a workspace; by default SIDESPIN_WORKSPACE, else the current folder."""
    from sidespin.workspace import Workspace

    return Workspace.open(folder)
