"""What one step hands to the next: names in the store, small enough for any scheduler."""

from typing import Any, Literal, Self

from pydantic import BaseModel

from sidespin.interface.checks import Verdict


class RunSummary(BaseModel, frozen=True):
    sport: str
    extracted: int = 0
    """How many samples this run has extracted."""
    outcome: Literal["registered", "up_to_date", "not_enough_data"] | None = None
    """Set once the run is over."""
    message: str = ""
    version: int | None = None
    verdict: Verdict | None = None
    metrics: dict[str, float] = {}
    report_url: str | None = None
    """The report among the MLflow run's artifacts, if the registry is a server."""
    mlflow_run: str | None = None
    mlflow_url: str | None = None


class RunState(RunSummary, frozen=True):
    plan: str
    selection: str | None = None
    report: str | None = None
    """The report's key in the store."""

    def updated(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)
