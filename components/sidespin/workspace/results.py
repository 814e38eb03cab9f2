"""What the workspace's methods return, where no lower layer has a type for it. Each dumps to `--json`."""

from pathlib import Path

from pydantic import BaseModel, Field

from sidespin.data.ingestor import IngestResult
from sidespin.registry.ledger import LedgerEntry, Standing
from sidespin.runs.state import RunSummary


class RemoveResult(BaseModel, frozen=True):
    removed: str
    data_version: int


class VersionResult(RunSummary, frozen=True):
    report: Path | None
    standing: Standing | None = Field(exclude=True)


class RunResult(VersionResult, frozen=True):
    inbox: IngestResult


class ReportResult(BaseModel, frozen=True):
    version: int
    report: Path


class DecisionResult(BaseModel, frozen=True):
    champion: int | None
    record: LedgerEntry | None
    """None if things already stood so, and after `promote`."""


class GcResult(BaseModel, frozen=True):
    freed: bool
    bytes: int
    files: list[str]


class RepublishResult(BaseModel, frozen=True):
    published: list[int]
